"""Settles what a stored tensor is, from its header, its record and what the user claims. Nothing is guessed."""

from fmtcli.tensors.identify.reading import Claim, Misfit, Reading
from fmtcli.tensors.identify.settling import identify
from fmtcli.tensors.identify.unrecorded import check_plain_rank, in_order

__all__ = ["Claim", "Misfit", "Reading", "check_plain_rank", "identify", "in_order"]
