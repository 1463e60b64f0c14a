//! The two tests that `docs/testing.md` shows, word for word.

mod simulator;
mod testkit;

#[test]
fn the_manual_shows_these_tests_as_they_are() {
    let manual = include_str!("../../../../docs/testing.md");
    for test in [include_str!("simulator.rs"), include_str!("testkit.rs")] {
        assert!(manual.contains(test), "docs/testing.md should show:\n{test}");
    }
}
