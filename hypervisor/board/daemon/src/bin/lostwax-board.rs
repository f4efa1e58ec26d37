fn main() -> std::process::ExitCode {
    lostwax_board::cli::main()
}
