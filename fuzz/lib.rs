//! Turns a crate's `fuzzing` module into a target.

#[macro_export]
macro_rules! target {
    ($krate:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::plant($krate::fuzzing::SEEDS), |data: &[u8]| {
            $krate::fuzzing::check(data);
        });
    };
}

/// Writes `seeds` into the corpus, which the fuzzer reads next.
pub fn plant(seeds: &[&[u8]]) {
    let corpus = std::env::args().skip(1).map(std::path::PathBuf::from).find(|it| it.is_dir());
    for (corpus, (place, seed)) in corpus.iter().cycle().zip(seeds.iter().enumerate()) {
        std::fs::write(corpus.join(format!("seed-{place}")), seed).expect("the corpus is writable");
    }
}
