//! Runs the files in `cases`, each line of which is `instructions => expectation`.

use crate::support::{BODY_LINE, device, kernel, parse, run_on};

fn lines(file: &str) -> Vec<(&str, &str)> {
    let cases = file.lines().filter(|line| !line.is_empty() && !line.starts_with("//"));
    let cases: Vec<_> = cases.map(|line| line.split_once(" => ").expect(line)).collect();
    assert!(!cases.is_empty());
    cases
}

/// The expectation is what one thread leaves in the first register of the last instruction.
fn check_values(file: &str) {
    for (code, expected) in lines(file) {
        let last = code.rsplit(';').next().unwrap();
        let register = last.split([' ', ',']).find(|word| word.starts_with('%')).unwrap();
        let (bits, widen) = match &register[..2] {
            "%p" => (1, format!("selp.b64 %d3, 1, 0, {register}")),
            "%h" => (16, format!("cvt.u64.u16 %d3, {register}")),
            "%r" => (32, format!("cvt.u64.u32 %d3, {register}")),
            _ => (64, format!("mov.b64 %d3, {register}")),
        };
        let body = format!("{code}; {widen}; st.global.b64 [%out], %d3;");
        let words = run_on(&mut device(), &body, [1, 1], &[0x8382_8180, 0x0706_0504, 8, 9]);
        let words = words.unwrap_or_else(|error| panic!("{code}: {error}"));
        let found = u64::from(words[1]) << 32 | u64::from(words[0]);
        let expected = match expected.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
            None => expected.parse::<i64>().unwrap() as u64 & u64::MAX >> (64 - bits),
        };
        assert!(found == expected, "{code} gives {found:#x}, not {expected:#x}");
    }
}

#[test]
fn integers() {
    check_values(include_str!("../cases/integers.txt"));
}

#[test]
fn floats() {
    check_values(include_str!("../cases/floats.txt"));
}

#[test]
fn conversions() {
    check_values(include_str!("../cases/conversions.txt"));
}

#[test]
fn memory() {
    check_values(include_str!("../cases/memory.txt"));
}

#[test]
fn refusals() {
    for (code, expected) in lines(include_str!("../cases/refusals.txt")) {
        let Err(error) = parse(&kernel("sm_90", "8.1", &format!("{code};"))) else {
            panic!("{code} is accepted")
        };
        assert_eq!(format!("{:?}", error.kind), expected, "{code}: {error}");
        assert_eq!((error.kernel.as_deref(), error.line), (Some("test"), Some(BODY_LINE)));
    }
}

/// The expectation is the first target that has the instruction, and the first version for that.
#[test]
fn targets() {
    let targets = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90"];
    let versions = ["6.3", "6.4", "6.5", "7.0", "7.1", "7.3", "7.4", "7.7", "7.8", "8.0", "8.1"];
    for (code, expected) in lines(include_str!("../cases/targets.txt")) {
        let (target, version) = expected.split_once(' ').unwrap();
        let kind = |target, version| {
            parse(&kernel(target, version, &format!("{code};"))).err().map(|error| error.kind)
        };
        assert_eq!(kind(target, version), None, "{code}");
        let older_target = targets.iter().rfind(|&&it| it < target).map(|&it| (it, "8.1"));
        let older_version = versions.iter().rfind(|&&it| it < version).map(|&it| (target, it));
        for (target, version) in older_target.into_iter().chain(older_version) {
            assert_eq!(kind(target, version), Some(ptx_sim::ErrorKind::Target), "{code}");
        }
    }
}
