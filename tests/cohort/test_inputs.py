import pytest

from histograde.cohort.inputs import read_cohort
from histograde.cohort.labels import ColumnNames
from histograde.execution.errors import HistogradeError, Problems
from histograde.scales.builtin import GLEASON


@pytest.fixture
def read(tmp_path):
    def read_text(files, text, columns=None, **options):
        for name in filter(None, files.split(" ")):
            path = tmp_path / "slides" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"slide")
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        problems, columns = Problems(), columns or ColumnNames()
        inputs = read_cohort(
            tmp_path / "slides",
            tmp_path / "t.csv",
            GLEASON,
            problems,
            columns=columns,
            mpp=None,
            folders="auto",
            **options,
        )
        problems.refuse_if_any()
        assert [source.slide_id for source in inputs.sources] == list(inputs.rows)
        return inputs

    return read_text


def grades(inputs):
    return {slide_id: (row.patient_id, row.grade, row.grade_of_patient) for slide_id, row in inputs.rows.items()}


PARTLY = "slide,patient,grade\na,p,\nb,p,3+4\nc,q,benign\nd,r,\n"


def test_an_empty_grade_is_an_unlabelled_slide_until_the_user_says_otherwise(read):
    inputs = read("a.svs b.svs c.svs d.svs", PARTLY)
    assert [(row.grade, row.grade_of_patient) for row in inputs.rows.values()] == [
        (grade, False) for grade in (None, 2, 0, None)
    ]
    assert "--by-patient" in inputs.warnings[0]


def test_by_patient_spreads_a_grade_over_the_patients_rows(read):
    inputs = read("a.svs b.svs c.svs d.svs", PARTLY, by_patient=True)
    assert grades(inputs) == {"a": ("p", 2, True), "b": ("p", 2, True), "c": ("q", 0, True), "d": ("r", None, False)}
    assert (inputs.rows["a"].patterns, inputs.warnings) == ((3, 4), [])


def test_a_repeated_grade_is_each_slides_own_unless_by_patient(read):
    text = "slide,patient,grade\na,p,GG2\nb,p,GG2\n"
    assert not read("a.svs b.svs", text).rows["a"].grade_of_patient
    assert read("", text, by_patient=True).rows["a"].grade_of_patient


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,patient,grade\na,p,GG1\nb,p,GG2\n", "row 3: patient 'p' has another grade in row 2"),
        ("slide,grade\na,GG1\nb,GG2\n", "no patient column"),
    ],
)
def test_by_patient_needs_one_grade_for_each_patient(read, text, message):
    with pytest.raises(HistogradeError, match=message):
        read("a.svs b.svs", text, by_patient=True)


def test_a_patient_grade_column_counts_where_no_slide_has_its_own(read):
    text = "slide,patient,grade,patient_grade\na,p,GG3,GG3\nb,p,,GG3\nc,q,,GG1\nd,q,,\n"
    inputs = read("a.svs b.svs c.svs d.svs", text)
    assert grades(inputs) == {"a": ("p", 3, False), "b": ("p", None, False), "c": ("q", 1, True), "d": ("q", 1, True)}
    assert grades(read("", "slide,patient,case_grade\na,p,GG3\nb,p,\n"))["b"] == ("p", 3, True)


def test_slides_named_after_their_patient(read):
    inputs = read(
        "P1.svs P1-b.svs P12_HE.ndpi P123.svs", "patient,grade,split\nP1,GG1,test\nP12,GG4,train\nP2,GG2,val\n"
    )
    assert grades(inputs) == {"P1": ("P1", 1, True), "P1-b": ("P1", 1, True), "P12_HE": ("P12", 4, True)}
    assert inputs.rows["P1-b"].split == "test"
    assert inputs.warnings == [
        "Left out, since the table does not list them: P123.",
        "Patients with no slide on disk: P2.",
    ]


def test_slides_in_a_folder_for_each_patient(read):
    inputs = read("1/1.svs 1/2.svs 2/he/1.svs", "case_id,grade\n1,GG1\n2,GG5\n")
    assert grades(inputs) == {"1/1": ("1", 1, True), "2": ("1", 1, True), "2/1": ("2", 5, True)}
    assert inputs.sources[2].path.parts[-3:] == ("2", "he", "1.svs")


@pytest.mark.parametrize(
    ("files", "text", "message"),
    [
        ("1/2.svs 1/1.svs", "patient,grade\n1,GG1\n2,GG2\n", "could be of patient '1' or '2'"),
        ("A-1-x.svs", "patient,grade\nA,GG1\nA-1,GG2\n", "could be of patient 'A' or 'A-1'"),
        ("p_1.svs p_2.svs", "patient,scan,grade\np,p_1,GG1\n", "--slide-column 'scan'"),
        ("p_1.svs", "patient,grade\np,GG1\np,GG2\n", "patient 'p' is also in row 2"),
        ("a.svs", "patient,grade\np,GG1\n", "no slide or folder is named after"),
        ("a.svs", "scan,grade\na,GG1\n", "no slide column"),
    ],
)
def test_a_slides_patient_is_never_guessed(read, files, text, message):
    with pytest.raises(HistogradeError, match=message):
        read(files, text)


def test_a_table_of_patients_beside_a_table_of_slides(read, tmp_path):
    (tmp_path / "s.csv").write_text("PATIENT,FILENAME\np,a.h5\np,b.h5\nq,c.h5\n")
    inputs = read("a.h5 b.h5 c.h5", "PATIENT,isup,split\np,3,test\n", table=tmp_path / "s.csv")
    assert grades(inputs) == {"a": ("p", 3, True), "b": ("p", 3, True), "c": ("q", None, False)}
    assert inputs.rows["b"].split == "test"


def test_ids_stay_as_they_are_written(read):
    ids = ["007", "7", "NA", "1e5", "12.30", "12.3", "a.b.c", "None"]
    text = "slide,grade\n" + "".join(f"{slide_id},GG1\n" for slide_id in ids)
    inputs = read(" ".join(f"{slide_id}.svs" for slide_id in ids), text)
    assert [source.path.stem for source in inputs.sources] == ids


def test_an_id_that_lost_its_zeros_is_pointed_out(read):
    with pytest.raises(HistogradeError, match="slide '7' is not on disk, but '007' is"):
        read("007.svs", "slide,grade\n7,GG1\n")


def test_two_files_of_one_name_need_a_path(read):
    with pytest.raises(HistogradeError, match=r"a\.svs and .*a\.tiff have the same id"):
        read("a.svs a.tiff", "slide,grade\na,GG1\n")
    inputs = read("", "slide,grade,path\nx,GG1,a.svs\ny,GG2,slides\\a.tiff\n")
    assert [source.path.name for source in inputs.sources] == ["a.svs", "a.tiff"]


def test_the_tables_resolution_reaches_the_slide_and_a_wrong_one_is_refused(read):
    assert [source.mpp for source in read("a.svs b.svs", "slide,grade,mpp\na,0,0.5\nb,0,\n").sources] == [0.5, None]
    with pytest.raises(HistogradeError, match="Row 2 gives 40 um/px"):
        read("", "slide,grade,mpp\na,0,40\nb,0,\n")


def test_no_break_spaces_and_accents_spelled_either_way(read):
    inputs = read("a\u202f1.svs e\u0301/b.svs", "slide,grade,path\na\xa01,0,\nb,0,\xe9/b.svs\n")
    assert [source.path.name for source in inputs.sources] == ["a\u202f1.svs", "b.svs"]


@pytest.mark.parametrize("cell", ["a.jpeg", "a.jpeg.tiff"])
def test_an_id_that_ends_like_a_file_name_finds_its_own_slide(read, cell):
    (source,) = read("a.svs a.jpeg.tiff", f"slide_id,grade\n{cell},GG1").sources
    assert (source.slide_id, source.path.name) == ("a.jpeg", "a.jpeg.tiff")


def test_a_path_that_fits_two_different_files_is_refused(read, tmp_path):
    (tmp_path / "a.svs").write_bytes(b"slide")
    assert len(read("a.svs", "slide,grade,path\nx,GG1,a.svs\n").sources) == 1
    (tmp_path / "a.svs").write_bytes(b"other")
    with pytest.raises(HistogradeError, match=r"Row 2: 'a\.svs' fits .* which differ"):
        read("", "slide,grade,path\nx,GG1,a.svs\n")


@pytest.mark.parametrize("second", ["y,GG5,a.svs", "y,GG5,slides/../slides/a.svs", "a,GG5,"])
def test_two_rows_cannot_name_one_file(read, second):
    with pytest.raises(HistogradeError, match=r"Row 3: .* is also the file of slide 'x' in row 2"):
        read("a.svs", f"slide,grade,path\nx,GG1,a.svs\n{second}\n")
