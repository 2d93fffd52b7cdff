"""What the terminal and the reports call each metric."""

PLAIN = {
    "known_rejected": "Knowns rejected",
    "unknown_rejected": "Unknowns caught",
    "closed_accuracy": "Knowns rightly named, rejection aside",
}
TECHNICAL = {
    "auroc": "AUROC, known against unknown",
    "oscr": "OSCR",
    "aupr": "AUPR, unknown as positive",
    "fpr95": "Unknowns accepted when 95% of knowns are",
    "macro_f1": "Macro-F1, with unknown as a label",
}
