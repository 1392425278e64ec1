from tpusystem.client.logs.log_lines import OutputLine
from tpusystem_cli.commands.local.demo_output import DemoOutput

END = " peer ranks. Expected number of connected peer ranks is : 3"


def test_only_gloos_greetings_are_left_out(capsys):
    output = DemoOutput(None, workers=None)
    mixed = [f"[Gloo] Rank [Gloo] Rank 00 is connected to  is connected to 33{END}", END]

    for text in ["start", f"[Gloo] Rank 0 is connected to 3{END}", *mixed, "", "[Gloo] failed", "step 1"]:
        output._print([OutputLine(text, is_error=False, attempt=1, pod="pod", worker=None)])

    assert capsys.readouterr().out == "start\n\n[Gloo] failed\nstep 1\n"
