from collections import Counter
from datetime import date

import pytest
from openpyxl import Workbook

from histograde.cohort.labels import ColumnNames, read_labels, read_slide_table
from histograde.execution.errors import HistogradeError, Problems
from histograde.scales.builtin import DYSPLASIA, GLEASON
from histograde.scales.load import load_scale


def read_file(path, scale=GLEASON, **names):
    """The rows, and the message that their problems make."""
    problems = Problems()
    rows = read_labels(path, scale, problems, ColumnNames(**names))
    try:
        problems.refuse_if_any()
    except HistogradeError as error:
        return rows, str(error)
    return rows, ""


@pytest.fixture
def read(tmp_path):
    def read_text(text, scale=GLEASON, **names):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_file(tmp_path / "t.csv", scale, **names)

    return read_text


def test_every_column(read, tmp_path):
    (a, b), message = read(
        "Slide;Case ID;Label;Split;Dataset;MPP;Path;age\n01.2.SVS;p;3+5;Validation;x;0,25 µm;in\\a.svs;70\nNA;q;;test\n"
    )
    assert message == ""
    assert (a.row, a.slide_id, a.patient, a.grade, a.patterns, a.split) == (2, "01.2", "p", 4, (3, 5), "val")
    assert (a.dataset, a.mpp, a.path, a.cells["age"]) == ("x", 0.25, tmp_path / "in" / "a.svs", "70")
    assert (b.slide_id, b.grade, b.split, b.dataset, b.mpp, b.path) == ("NA", None, "test", None, None, None)


def test_a_list_of_paths_is_a_slide_table(tmp_path):
    (tmp_path / "t.txt").write_text("path\nin/a.svs\nin/b.svs\n")
    a, b = read_slide_table(tmp_path / "t.txt", Problems())
    assert (a.slide_id, a.patient_id, a.split, a.path) == ("a", None, "train", tmp_path / "in/a.svs")
    assert a.patient != b.patient


def test_all_problems_come_in_one_message(read):
    rows, message = read(
        "slide,patient,grade,split,mpp\na,p,GG1,train,\na.svs,p,GG1,train,\n,p,GG1,train,\nb,,GG1,train,\n"
        "c,p,7,train,\nd,p,GG1,test,\ne,q,GG1,,\nf,q,GG1,2,\ng,q,GG1,val,40x\nh,Q,GG1,val,\n"
    )
    assert [row.grade for row in rows] == [1] + [None] * 9
    assert message.startswith("9 problems")
    for expected in [
        "row 3: slide 'a' is also in row 2",
        "row 4: the slide id is empty",
        "row 5: the patient is empty",
        "row 6: '7' could be 3+4 or 4+3",
        "row 7: patient 'p' is in test here and in train in row 2",
        "row 8: the split is empty",
        "row 9: '2' in column 'split' is not a split",
        "row 10: '40x' is not a resolution",
        "row 11: patient 'Q' is 'q' in row 8",
    ]:
        assert expected in message


@pytest.mark.parametrize(
    ("header", "label"), [("Primary Pattern,Secondary Pattern", None), ("first,second", "first, second")]
)
def test_patterns_in_two_columns(read, header, label):
    rows, message = read(f"slide,{header}\na,Pattern 4,Pattern 3\nb,0,0\nc,,\nd,4,\ne,2,2\n", label=label)
    assert [(row.grade, row.patterns) for row in rows] == [(3, (4, 3)), (0, (0, 0))] + [(None, None)] * 3
    assert message.startswith("2 problems")
    assert "row 5: one of the two patterns is empty" in message


def test_grade_columns_complete_and_check_one_another(read):
    text = "slide,isup,gleason_score\na,3,7\nb,4,5+3\nc,,9\nd,4,7\ne,2,4+3\nf,,7\n"
    rows, message = read(text)
    assert [(row.grade, row.patterns) for row in rows] == [(3, (4, 3)), (4, (5, 3)), (5, None)] + [(None, None)] * 3
    assert "row 6: isup says '2' but gleason_score says '4+3'" in message
    rows, message = read(text, label="ISUP")
    assert ([row.grade for row in rows], message) == ([3, 4, None, 4, 2, None], "")


def test_a_column_of_sums_holds_no_bare_groups(read):
    rows, message = read("slide,grade\na,6\nb,5\nc,0\n")
    assert [row.grade for row in rows] == [1, None, 0]
    assert "row 3: '5' could be one Gleason pattern or a grade group" in message


def test_groups_that_may_be_patterns_get_a_warning(read, caplog):
    read("slide,grade\n" + "".join(f"s{n},{'0345'[n % 4]}\n" for n in range(20)))
    assert "read as grade groups" in caplog.text


def test_free_text_beside_a_grade_is_left_alone(read):
    rows, message = read("slide,diagnosis,grade\na,see the report,mild\n", DYSPLASIA)
    assert (rows[0].grade, message) == (1, "")
    assert read("slide,diagnosis\na,CIS\n", DYSPLASIA)[0][0].grade == 2


def test_a_split_under_another_name_is_not_missed(read):
    text = "slide,grade,dataset\na,GG1,train\nb,GG1,test\n"
    assert "--split-column 'dataset'" in read(text)[1]
    rows, message = read(text, split="dataset")
    assert ([row.split for row in rows], message) == (["train", "test"], "")


def test_one_pattern_column_is_not_a_grade(read):
    with pytest.raises(HistogradeError, match=r"no grade column.*--label"):
        read("slide,gleason_primary\na,4\n")


def test_panda_has_one_row_that_disagrees(shared_data):
    rows, message = read_file(shared_data / "tables/panda/train.csv")
    assert message.startswith("train.csv, row 7275: isup_grade says '2' but gleason_score says '4+3'")
    assert Counter(row.grade for row in rows) == {0: 2892, 1: 2666, 2: 1342, 3: 1242, 4: 1249, 5: 1224, None: 1}
    assert {row.dataset for row in rows} == {"karolinska", "radboud"}


def test_sicap(shared_data):
    rows, message = read_file(shared_data / "tables/sicapv2/wsi_labels.xlsx")
    assert (message, rows[0].patient_id, len({row.patient for row in rows})) == ("", "667360", 95)
    assert Counter(row.grade for row in rows) == {0: 36, 1: 14, 2: 22, 3: 23, 4: 18, 5: 42}


def test_class_numbers_are_not_taken_for_patterns(shared_data):
    _, message = read_file(
        shared_data / "tables/zurich/ZT111_gleason_scores.csv", label="class_primary,class_secondary"
    )
    assert "row 2: '1' is not a Gleason pattern" in message


def test_dysplasia_cohort(shared_data):
    rows, message = read_file(shared_data / "dysplasia/labels.csv", DYSPLASIA)
    assert (message, len({row.patient for row in rows}), {row.grade for row in rows}) == ("", 235, {0, 1, 2, 3})


def test_a_missing_value_is_no_grade_unless_the_scale_has_it(read):
    rows, message = read("slide,isup,gleason\nNA,NA,#N/A\nb,2,NaN\n")
    assert ([(row.slide_id, row.grade) for row in rows], message) == ([("NA", None), ("b", 2)], "")
    assert read("slide,grade\na,NA\n", load_scale(None, "NA,A"))[0][0].grade == 0


def test_a_workbook_with_a_title_and_a_grade_that_became_a_date(tmp_path):
    book = Workbook()
    for row in (["Biopsies, 2024"], [], ["Slide ID ", "GRADE"], [17, " 3 + 4 = 7"], [], ["b", date(2024, 4, 3)]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    rows, message = read_file(tmp_path / "t.xlsx")
    assert [(row.slide_id, row.grade) for row in rows] == [("17", 2), ("b", None)]
    assert "row 6: '2024-04-03' looks like a date" in message


def test_clams_table(read):
    (row,), message = read("case_id,slide_id,label\npatient_0,slide_0,LGD\n", DYSPLASIA)
    assert (row.patient, row.slide_id, row.grade, message) == ("patient_0", "slide_0", 1, "")
