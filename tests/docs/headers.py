"""What the public headers declare. It relies on the layout that clang-format gives them."""

import re

from pages import ROOT

HEADERS = [path for path in (ROOT / "include").rglob("*.h") if "detail" not in path.parts[-3:]]
FIELD = re.compile(r"(\w+)(?:\{([^{}]*)\}| = ([^;]+))?;")
# Each finds one kind of name, in what lies outside bodies and parameter lists.
DECLARED = [
    r"\b(?:class|struct|concept|using) (\w+)\b(?!::)",
    r"(?<![\w:~])(\w+)\(\)(?![^;{]*\boverride\b)",
    r"(\w+)(?:\{\})?(?: = [^;]+)?;",
]
KEYWORDS = {"const", "default", "delete", "noexcept", "operator", "override", "FULGUR_OPTIONS"}


def public_code(header):
    code = re.sub(r"//.*|/\*.*?\*/|(?m:^#.*)", "", header.read_text())
    code = re.sub(r"(?ms)^namespace (?:\w+::)*(?:detail|torch)[:\w]* \{.*?^\} *$", "", code)
    return re.sub(r"(?ms)^( *) private:$.*?^\1\};", "};", code)


def fields_of(struct):
    """Each field's default as it is written, or "none", in the order of declaration."""
    code = "\n".join(map(public_code, HEADERS))
    body = re.search(rf"(?ms)^struct {struct} \{{\s+FULGUR_OPTIONS;(.*?)^\}};", code)[1]
    return [(name, braced or assigned or "none") for name, braced, assigned in FIELD.findall(body)]


def names_in(header):
    """Types, functions, fields and enumerators; no overrides, and no names of options structs."""
    # These would look like declarations.
    code = re.sub(r"template <.*|using \w+::.*|std::function<.*>", "", public_code(header))
    names = set()
    for values in re.findall(r"enum class \w+[^{;]*\{([^}]*)\}", code):
        names.update(re.findall(r"\b[a-z]\w*", values))
    while (shorter := re.sub(r"\((?:[^()]|\(\))+\)", "()", code)) != code:
        code = shorter
    code = re.sub(r"\(\)\s+: [^;]*?\) \{", "() {", code)
    code = re.sub(r"(?ms)^( *)(\S[^\n]*\(\)[ \w]*)\s\{(?:[^\n]*\}$|.*?^\1\})", r"\2;", code)
    code = re.sub(r" = [^;]*;", ";", code)
    for pattern in DECLARED:
        names.update(re.findall(pattern, code))
    return {name for name in names - KEYWORDS if not name.endswith("Options")}
