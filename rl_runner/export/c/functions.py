"""The few pieces of C that are written by hand. In them, @ stands for the prefix of every name."""


def _function(signature: str, result: str) -> str:
    return f"float @{signature}\n{{\n    return {result};\n}}"


# As in PyTorch, and unlike in fmaxf, a NaN in `x` passes through.
_RESULTS = {
    "maximum(float x, float y)": "x < y ? y : x",
    "minimum(float x, float y)": "x > y ? y : x",
    "clamp(float x, float low, float high)": "x > high || low > high ? high : x < low ? low : x",
    "sign(float x)": "(float)((x > 0.0f) - (x < 0.0f))",
    "modulo(float x, float y)": "x - y * floorf(x / y)",
    "from_start(float index, float size)": "index < 0.0f ? index + size : index",
    "sigmoid(float x)": "1.0f / (1.0f + expf(-x))",
    "silu(float x)": "x / (1.0f + expf(-x))",
    "softplus(float x, float threshold)": "x > threshold ? x : log1pf(expf(x))",
    "leaky_relu(float x, float slope)": "x > 0.0f ? x : slope * x",
    "elu(float x, float alpha, float rate)": "x > 0.0f ? x : alpha * expm1f(rate * x)",
    "gelu(float x)": "0.5f * x * (1.0f + erff(0.70710678f * x))",
    "tanh_gelu(float x)": "0.5f * x * (1.0f + tanhf(0.79788456f * (x + 0.044715f * x * x * x)))",
}
HELPERS = {text.partition("(")[0]: _function(text, result) for text, result in _RESULTS.items()}
# No input, not even a NaN, can make the step read outside a table.
HELPERS["place"] = """int @place(float x, int size)
{
    return x >= (float)size ? size - 1 : x > 0.0f ? (int)x : 0;
}"""


def _search(start: str, beats: str, result: str) -> tuple[str, str, str]:
    placed = result != "best"
    return (
        f"float best = {start};" + "\nint found = 0;" * placed,
        f"const float entry = {{}};\nif (entry {beats} best) {{{{\n    best = entry;"
        + "\n    found = k;" * placed
        + "\n}}",
        result,
    )


# Each has what comes before its loop over k, the body of that loop, and its result.
# The first may take a bias, and the second takes the term.
REDUCTIONS = {
    "sum": ("float sum = {};", "sum += {};", "sum"),
    "prod": ("float product = 1.0f;", "product *= {};", "product"),
    "max": _search("-INFINITY", ">", "best"),
    "min": _search("INFINITY", "<", "best"),
    "argmax": _search("-INFINITY", ">", "(float)found"),
    "argmin": _search("INFINITY", "<", "(float)found"),
}
