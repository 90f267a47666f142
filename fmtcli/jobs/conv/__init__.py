"""`fmtcli conv`: reference convolutions."""
