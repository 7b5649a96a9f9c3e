from data_tools.io.progress import warn, warnings_once


def test_a_run_prints_each_warning_once_and_the_next_run_prints_it_again(capsys):
    @warnings_once()
    def stage():
        warn("a")
        warn("a")

    with warnings_once():
        stage()
        warn("b")
        stage()
    stage()
    assert capsys.readouterr().err.split() == ["warning:", "a", "warning:", "b", "warning:", "a"]
