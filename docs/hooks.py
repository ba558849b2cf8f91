"""What MkDocs needs beyond docs/: the README, the notebooks, and each module's shared arguments."""

import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import keras_datamodule as kdm

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    """Adds the files that lie outside docs/. Their links into it lose that prefix."""
    for source, name in [("README.md", "index.md"), ("CONTRIBUTING.md", "CONTRIBUTING.md")]:
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    for path in ROOT.glob("notebooks/*.ipynb"):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    """Those files now lie beside the pages, not above them."""
    return re.sub(r"\]\(\.\./(?=notebooks/|CONTRIBUTING)", "](", markdown)


class SharedArguments(griffe.Extension):
    """Shows a module as `help()` does. The source alone has `**options` for most arguments."""

    def on_class(self, *, cls, **_):
        if cls.docstring:  # Only under this title does griffe take `>>>` for code.
            cls.docstring.value = cls.docstring.value.replace("\nExample:", "\nExamples:")
        if cls.name not in kdm.__all__ or not cls.name.endswith("DataModule"):
            return
        module = getattr(kdm, cls.name)
        constructors = [base.members["__init__"] for base in [cls, *cls.mro()]]
        written = {p.name: p for function in constructors[::-1] for p in function.parameters}
        names = ["self", *inspect.signature(module).parameters]
        constructors[0].parameters = griffe.Parameters(*(written[name] for name in names))
        cls.docstring.value = inspect.getdoc(module).replace("\nExample:", "\nExamples:")

    def on_function(self, *, func, **_):
        if func.docstring:
            func.docstring.value = func.docstring.value.replace("\nExample:", "\nExamples:")
