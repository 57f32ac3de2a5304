#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| gimbal_fuzz::frames::run(input));
