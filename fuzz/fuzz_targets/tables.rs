#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lostwax_fuzz_bodies::tables(input));
