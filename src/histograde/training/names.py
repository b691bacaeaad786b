"""Methods and initialisations by name, apart from their code so that a name is checked without importing torch."""

AUTO_METHODS = ("linear", "topk", "ordinal")
MIL_METHODS = (
    *("abmil", "abmil-instance", "class-attention", "class-attention-instance"),
    *("additive", "dsmil", "transmil", "clam", "clam-sb"),
)
TILE_METHODS = ("supervised", "weak", "weak-finetune", "weak-combined", "teacher-student")
SINGLE_METHODS = (*TILE_METHODS, *MIL_METHODS, *reversed(AUTO_METHODS))
ALL_METHODS = ("auto", *SINGLE_METHODS)

NEED_TILE_LABELS = ("supervised", "weak-finetune", "weak-combined", "teacher-student")
NEED_WEAK_LABELS = ("weak", "weak-finetune", "weak-combined")
SCORED_ON_TILES = (*TILE_METHODS, "abmil-instance", "class-attention-instance")

INITS = ("pretrained-frozen", "simclr-frozen", "random-frozen", "pretrained", "simclr", "random")
LOSSES = ("ce", "cost")
RULES = ("biopsy", "majority")
PRESET_NAMES = ("dominguez-morales", "lubrano")
