from fmtcli.cli.main import main

main()
