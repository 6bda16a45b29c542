"""The glance at import lines must see all that parsing sees."""

import ast

import pytest

from nativefix._scene.import_lines import seeming_imports
from nativefix._scene.python_imports import imported_paths


@pytest.mark.parametrize(
    "code",
    [
        "import a.b as c, d",
        "import a; import b;from c import d",
        "from .import a",
        "from . import(a)",
        "from  ..  top  import  a",
        "from importlib import a as b, c",
        "from a import b, \\\n    c",
        "from a import b, \\\r\n    c\r\nimport d\r\n",
        "from a import (  # Not (this).\n    b as c,\n    # Nor; import this\n    d,\n)",
        "\ufeffimport a",
    ],
)
def test_every_spelling_of_an_import(code):
    sources = {"top/first.py": lambda: b"import top.inner.file", "top/inner/file.py": code.encode}
    seen = dict(seeming_imports(sources, ["top/first.py"], bool))["top/inner/file.py"]
    statements = ast.parse(code.encode()).body
    assert {x for each in statements for x in imported_paths(each, ["top", "inner"])} <= set(seen)
