import gc

import jax
import pytest

from grounding_core.errors import InputError
from grounding_core.training.checkpoints import restore_tree, save_tree

DAMAGES = {
    "all cut short": lambda files: [file.write_bytes(file.read_bytes()[:10]) for file in files],
    "the largest cut in half": lambda files: files[-1].write_bytes(files[-1].read_bytes()[:100_000]),
    "the largest missing": lambda files: files[-1].unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_weights_give_one_message_and_leave_no_reads_behind(damage, tmp_path, caplog, capfd):
    tree = {str(index): x for index, x in enumerate(jax.random.normal(jax.random.key(0), (40, 100, 100)))}
    save_tree(tmp_path / "params", tree)
    DAMAGES[damage](sorted(tmp_path.glob("params/**/d/*"), key=lambda file: file.stat().st_size))
    with pytest.raises(InputError, match="its files are missing or damaged"):
        restore_tree(tmp_path / "params", tree)
    gc.collect()  # An abandoned read speaks up when it is collected.
    assert not [record for record in caplog.records if record.name == "asyncio"]
    assert "Traceback" not in capfd.readouterr().err
