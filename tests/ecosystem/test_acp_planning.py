"""Plan mode and the task list in an editor."""

import acp
import pytest
from support.editor import play, shown
from support.server import cell

pytestmark = pytest.mark.slow
WRITE = "open('f', 'w').write('x')"


def modes(client, id):
    as_options = client.of(id, "config_option_update")
    told = [update.current_mode_id for update in client.of(id, "current_mode_update")]
    assert [update.config_options[-1].current_value for update in as_options] == told
    return told


def test_a_plan_is_revised_and_then_accepted(world):
    work = cell(f"await todo(['Write', 'Check'])\n{WRITE}\nawait todo(done=1)")

    async def scene(client, id, server):
        await client.agent.set_session_mode(session_id=id, mode_id="plan")
        working = client.begin(id, "Go.")
        dialog = await client.dialog()
        assert (dialog.call["kind"], shown(dialog.call)) == ("switch_mode", "First plan.")
        dialog.press("Revise")
        assert (await working).stop_reason == "end_turn"
        working = client.begin(id, "Check it too.")
        dialog = await client.dialog()
        assert "Check it too." in server.requests[-1].last and shown(dialog.call) == "Second plan."
        assert not (world.project / "f").exists()
        dialog.press("Accept")
        assert (await working).field_meta["hames"]["changed"] == {"f": "added"}
        assert modes(client, id) == ["plan", "default"]
        assert [(each.content, each.status) for each in client.of(id, "plan")[-1].entries] == [
            ("Write", "completed"),
            ("Check", "in_progress"),
        ]

    play(world, [cell(WRITE), "First plan.", "Second plan.", work, "Done."], scene)


def test_a_rejected_plan_keeps_the_mode_until_the_user_leaves_it(world):
    async def scene(client, id, server):
        working = client.begin(id, "/plan Do it.")
        (await client.dialog()).press("Reject")
        assert (await working).stop_reason == "end_turn"
        assert "You rejected the plan" in client.calls(id)[-1]["title"]
        assert modes(client, id) == ["plan"]
        with pytest.raises(acp.RequestError, match="Choose default or plan"):
            await client.agent.set_session_mode(session_id=id, mode_id="bypass")
        await client.agent.set_config_option(config_id="mode", session_id=id, value="default")
        assert (await client.say(id, "Just do it.")).field_meta["hames"]["changed"]

    play(world, ["The plan.", cell(WRITE), "Done."], scene)


def test_with_nobody_to_ask_the_prompt_ends_with_the_plan(world):
    async def scene(client, id, server):
        result = (await client.say(id, "Go.")).field_meta["hames"]
        assert (result["status"], result["plan"]) == ("done", "proposed")
        resumed = await client.agent.resume_session(cwd=str(world.project), session_id=id)
        assert resumed.modes.current_mode_id == "plan"
        assert (await client.say(id, "/plan accept")).field_meta["hames"]["changed"]

    play(world, ["The plan.", cell(WRITE), "Done."], scene, "--plan", "--set", "acp_ask=false")
