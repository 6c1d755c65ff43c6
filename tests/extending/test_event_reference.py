from support.event_reference import PAGE, reference


def test_the_events_page_is_the_codes():
    current = PAGE.read_text().endswith(reference())
    assert current, "The events page is out of date. Run: python tests/support/event_reference.py"
