from tests.support import op_db_test

test_op_db = op_db_test(
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2", "sin", "cos", "tan", "asin",
    "acos", "atan", "atan2", "hypot", "sinc", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc",
    "special.erfcx", "special.ndtr",
    share=0.15,
    references=True,
)  # fmt: skip
