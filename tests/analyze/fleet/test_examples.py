"""The batch script, with stand-ins for Slurm's own programs and the real linkprobe on a simulated node."""

import json
import subprocess

from tests.hooks.support import EXAMPLES, LINKPROBE, linux_only, program

pytestmark = linux_only


def test_the_batch_script_reports_a_node_that_left_no_capture(tmp_path):
    program(tmp_path / "linkprobe", f'{LINKPROBE} "$@"')
    program(tmp_path / "scontrol", "printf 'gpu01\\ngpu02\\n'")
    program(tmp_path / "srun", 'while [ "$1" != sh ]; do shift; done; SLURMD_NODENAME=gpu01 "$@"; exit 1')
    result = subprocess.run(
        [
            EXAMPLES / "slurm/capture.sbatch",
            tmp_path / "my results",
            "--simulate",
            "nvlink-pair-2",
            "--quick",
        ],
        env={"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "gpu[01-02]"},
        capture_output=True,
        check=False,
    )
    document = json.loads((tmp_path / "my results" / "7" / "fleet.json").read_text(encoding="utf-8"))
    assert (result.returncode, document["missing"], len(document["nodes"])) == (1, ["gpu02"], 1)
