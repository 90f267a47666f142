"""Why two tensors differ. `readings` and `faults` propose explanations, and `search` names one that it has checked."""
