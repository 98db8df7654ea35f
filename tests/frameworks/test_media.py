"""Images and files reach the model in each framework's own types."""

import base64

import pytest
from pydantic_ai import BinaryContent

from tests.frameworks.resumable import langgraph_app, openai_app, pydantic_app
from toolfleet import File, Fleet, Image

PNG, PDF = b"\x89PNG\xff", b"%PDF\xff"
PNG_TEXT, PDF_TEXT = (base64.b64encode(data).decode() for data in (PNG, PDF))
MEDIA = [Image(PNG, "image/png"), File(PDF, "application/pdf", "bill.pdf"), File(b"PK", "application/zip")]
TEXT = "\n".join(["Here", *(medium.note for medium in MEDIA)])
TOLD = {
    langgraph_app: [
        {"type": "text", "text": TEXT},
        {"type": "image", "base64": PNG_TEXT, "mime_type": "image/png"},
        {
            "type": "file",
            "base64": PDF_TEXT,
            "mime_type": "application/pdf",
            "extras": {"filename": "bill.pdf"},
        },
    ],
    pydantic_app: [
        TEXT,
        BinaryContent(PNG, media_type="image/png"),
        BinaryContent(PDF, media_type="application/pdf"),
    ],
    openai_app: [
        {"type": "input_text", "text": TEXT},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG_TEXT}", "detail": "auto"},
        {
            "type": "input_file",
            "filename": "bill.pdf",
            "file_data": f"data:application/pdf;base64,{PDF_TEXT}",
        },
    ],
}


def bill():
    return ["Here", *MEDIA]


@pytest.fixture(scope="module")
def billing():
    with Fleet.local([bill]) as fleet:
        yield fleet


@pytest.mark.parametrize("app", TOLD, ids=["langgraph", "pydantic", "openai"])
async def test_the_model_gets_the_media_it_can_read_and_a_note_for_each(app, billing, tmp_path):
    assert await app.advance(billing, tmp_path, [("b", "bill", {})]) == [TOLD[app]]
