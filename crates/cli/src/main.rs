//! The program is in the library, where a fuzzer can reach it.

fn main() -> std::process::ExitCode {
    zk_recipes_cli::main()
}
