import typing
from collections.abc import Sequence

import pytest

from toolfleet_broker.settings import Settings, SettingsOptions


def test_type_checkers_know_every_setting_as_a_keyword():
    assert ["url", *SettingsOptions.__annotations__] == list(Settings.__struct_fields__)


@pytest.mark.parametrize("name", SettingsOptions.__annotations__)
def test_a_keyword_has_the_type_of_its_setting(name):
    held, given = typing.get_type_hints(Settings)[name], typing.get_type_hints(SettingsOptions)[name]
    if typing.get_origin(held) is tuple:
        held = str | Sequence[str]
    assert given == held | None


def test_a_variable_is_read_as_the_type_of_its_setting(monkeypatch):
    monkeypatch.setenv("TOOLFLEET_RUNNERS", "3")
    monkeypatch.setenv("TOOLFLEET_CELERY_APPS", "shop:app, mail:app")
    assert (Settings.load().runners, Settings.load().celery_apps) == (3, ("shop:app", "mail:app"))
    assert Settings.load(runners=1).runners == 1
