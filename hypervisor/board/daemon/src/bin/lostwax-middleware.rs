fn main() -> std::process::ExitCode {
    lostwax_board::middleware::standalone::main()
}
