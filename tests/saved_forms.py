"""One clean CSV text, as people and their programs save it."""


def _header_and_rest(edit):
    return lambda text: edit(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def _quoted(line):
    return ",".join(f'"{cell}"' if cell else "NA" for cell in line.split(","))


SAVED_FORMS = {
    "clean": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "case": _header_and_rest(str.title),
    "titles": lambda text: "Study 2; pilot, day 1\nExported,2024\n\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "short rows": lambda text: text.replace(",\n", "\n").rstrip(),
    "empty column": lambda text: text.replace("\n", ",\n"),
    "pandas": lambda text: "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(text.splitlines())),
    "R": lambda text: "".join(f'"{n or ""}",{_quoted(line)}\n' for n, line in enumerate(text.splitlines())),
}
