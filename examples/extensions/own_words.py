"""A compaction that costs no model call: it keeps what the agent said between its cells.

Choose it with `summarizer = "own_words"`.
"""


def setup(hames):
    @hames.summarizer
    def own_words(session, instructions):
        said = [message.text for message in session.view.messages if hasattr(message, "calls")]
        return "\n".join(filter(None, [session.view.summary, *said])) or "Nothing was said."
