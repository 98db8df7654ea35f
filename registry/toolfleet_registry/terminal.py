"""Keeps a stranger's text from drawing on a terminal."""


def printable(text: str) -> str:
    """Show control, invisible and direction-changing characters as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
