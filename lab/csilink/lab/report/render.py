"""Rendering of self-contained HTML pages, which embed their charts and downloads as data URLs."""

from base64 import b64encode
from importlib.metadata import version

import jinja2


def _encode_data_url(content: bytes | str, media_type: str) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def render_page(template_name: str, *packages: str, **context: object) -> str:
    """Render a template of this package or of `packages`. It can use base.html and parts.html."""
    loaders = [jinja2.PackageLoader(package, ".") for package in (*packages, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True
    )
    environment.filters["data_url"] = _encode_data_url
    return environment.get_template(template_name).render(version=version("csilink"), **context)
