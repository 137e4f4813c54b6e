import numpy as np

from processing.inference.workspace import Workspace


def test_memory_is_not_reused_while_a_view_exists():
    workspace = Workspace(1)
    view = workspace.allocate_array(4, 16).reshape(8, 8)[2:]
    assert not np.shares_memory(workspace.allocate_array(4, 16), view)


def test_memory_is_reused_after_the_last_view_is_deleted():
    workspace = Workspace(1)
    workspace.allocate_array(4, 16).fill(7)
    assert (workspace.allocate_array(2, 16) == 7).all()
