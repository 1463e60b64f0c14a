//! Seeded damage to good inputs. Each crate's `fuzzing` module has such inputs, and the properties of its parsers.

use fastrand::Rng;

const ROUNDS: u64 = 5000;

/// What tends to break a parser: the ends of number ranges, separators, and text of several bytes.
const PIECES: [&[u8]; 14] = [
    b"0",
    b"-1",
    b"2147483648",
    b"4294967295",
    b"9223372036854775807",
    b"-9223372036854775808",
    b"18446744073709551615",
    b"\xff\xff\xff\xff",
    b"\0",
    b" ",
    b",",
    b"/",
    b"%",
    "é".as_bytes(),
];

/// Gives `check` the `seeds`, and thousands of damaged copies. It panics if a property fails, and says whether the input was accepted.
pub fn check_all(seeds: &[&[u8]], check: fn(&[u8]) -> bool) {
    seeds.iter().for_each(|seed| assert!(check(seed), "{} is refused", seed.escape_ascii()));
    let is_accepted = |round: &u64| {
        let input = mutant(&mut Rng::with_seed(*round), seeds);
        std::panic::catch_unwind(|| check(&input))
            .unwrap_or_else(|_| panic!("on b\"{}\"", input.escape_ascii()))
    };
    let accepted = (0..ROUNDS).filter(is_accepted).count() as u64;
    assert!((ROUNDS / 100..ROUNDS * 99 / 100).contains(&accepted), "{accepted} were accepted");
}

fn mutant(random: &mut Rng, seeds: &[&[u8]]) -> Vec<u8> {
    let mut input = seeds[random.usize(..seeds.len())].to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=input.len());
        let digits = input[start..].iter().take_while(|it| it.is_ascii_digit()).count();
        let length = [0, 1, digits, random.usize(..12)][random.usize(..4)];
        let other = seeds[random.usize(..seeds.len())];
        let piece = match random.u8(..5) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => Vec::from_iter(other.iter().copied().skip(random.usize(..=other.len())).take(12)),
            _ => PIECES[random.usize(..PIECES.len())].to_vec(),
        };
        input.splice(start..input.len().min(start + length), piece);
    }
    input
}
