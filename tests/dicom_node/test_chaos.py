import pytest

from tests.support.chaos import FAKETIME_LIBRARY_PATH, MAX_KILL_DELAY_SECONDS_BY_STAGE, run_chaos_test


@pytest.mark.skipif(not FAKETIME_LIBRARY_PATH, reason="libfaketime is not installed")
def test_random_kills_lose_no_study_and_issue_one_set_of_uids(tmp_path):
    kill_counts, study_count = run_chaos_test(tmp_path, kill_count=5, seed=1)
    assert set(kill_counts) == set(MAX_KILL_DELAY_SECONDS_BY_STAGE)
    assert study_count >= 2
