fn main() -> std::process::ExitCode {
    lostwax_module::main::<lostwax_tables::Tables>()
}
