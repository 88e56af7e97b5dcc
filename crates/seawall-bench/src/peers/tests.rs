use super::{
    case::{Case, select},
    list,
    loopback::Setup,
    report, turns,
};

#[test]
fn every_case_that_needs_no_program_passes_its_checks() {
    let setup = Setup { rounds: Some(1), ..Setup::default() };
    for case in list::all().iter().filter(|case| case.programs.is_empty()) {
        let figures = (case.measure)(&setup);
        assert!(figures.is_ok(), "{}: {figures:?}", case.name);
    }
}

#[test]
fn cases_are_selected_by_name() {
    let names = |pattern: &str| {
        let cases = select(list::all(), &[pattern.into()]);
        cases.map(|cases| cases.into_iter().map(|case| case.name).collect::<Vec<_>>())
    };
    assert_eq!(names("stack").unwrap(), ["stack"]);
    assert_eq!(names("stack*").unwrap(), ["stack", "stack_two_threads"]);
    assert!(names("stak").unwrap_err().starts_with("no case matches `stak`"));
}

#[test]
fn a_row_gives_the_peers_time_over_ours_and_marks_a_missed_goal() {
    let case = Case::new("hit", "moka", |_| turns::take(3, [800.0, 1_200.0], |time| Ok(*time)));
    let figures = (case.measure)(&Setup::default()).unwrap();
    let row = report::row(&case.goal(2.0), figures);
    assert_eq!(row, "| `hit` | moka | 800 ns | 1.20 µs | **1.50** | 2 |  |");
}
