"""`fmtcli convert`: a request, then a frozen plan, then staged files, then a report."""
