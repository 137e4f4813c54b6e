from processing.offline.training.ceus_dataset import load_ceus_dataset
from tests.support.studies import write_ceus_exam


def test_path_with_several_studies_is_left_out(tmp_path):
    for seed in range(2):
        write_ceus_exam(tmp_path / "both" / str(seed), seed=seed, clips=((8, 12, 0.5),))
    table_path = tmp_path / "exams.csv"
    table_path.write_text("study,diagnosis\nboth,benign\n")
    dataset = load_ceus_dataset(table_path)
    assert not dataset.exams
    assert dataset.exclusion_reasons == ["Row 2: its path holds 2 studies; use one directory per study"]
