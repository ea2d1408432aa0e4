"""The attribute values that stand for no name."""

NONE = "none"  # a missing account, QOS or parent
ANY = "any"  # a GPU without a type
