"""`fmtcli diff`: comparing tensors, and explaining why they differ."""
