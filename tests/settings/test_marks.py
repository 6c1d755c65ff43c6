"""Every setting has a test that fails if the setting is ignored. prove.py checks the marks."""

from settings.prove import marked_tests

from hames.config import Settings


def test_every_setting_has_a_marked_test():
    unmarked = set(Settings.__struct_fields__) - set(marked_tests())
    assert not unmarked, 'Write a test of each, and mark it with @pytest.mark.setting("name").'


def test_every_mark_names_a_setting():
    assert set(marked_tests()) <= set(Settings.__struct_fields__)
