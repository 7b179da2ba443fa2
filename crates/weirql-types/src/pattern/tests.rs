use super::*;
use crate::display::timestamp_iso;

#[test]
fn formats() {
    let zone = Zone::parse("America/Los_Angeles").unwrap();
    let instant = crate::parse::timestamp(b"2025-07-09 00:04:05.012345", zone).unwrap();
    for (pattern, expected) in [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2025-07-09T00:04:05.012-07:00"),
        ("G y yy yyyyy M MMM MMMM d D", "AD 2025 25 02025 7 Jul July 9 190"),
        ("E EEEE F Q QQQ QQQQ", "Wed Wednesday 2 3 Q3 3rd quarter"),
        ("h K k H a S SSSSSSSSS", "12 0 24 0 AM 0 012345000"),
        ("VV z O OOOO X xx Z", "America/Los_Angeles PDT GMT-7 GMT-07:00 -07 -0700 -0700"),
        ("h 'o''clock' ''[mm] é", "12 o'clock '04 é"),
    ] {
        let pattern = DatePattern::for_formatting(pattern).unwrap();
        let mut out = Vec::new();
        pattern.format(instant, zone, &mut out);
        assert_eq!(String::from_utf8_lossy(&out), expected);
        for extreme in [i64::MIN, i64::MAX] {
            pattern.format(extreme, zone, &mut out);
        }
    }
}

#[test]
fn parses() {
    for (pattern, text, expected) in [
        ("dd/MMM/yyyy:HH:mm:ss Z", "03/mar/2025:12:01:02 -0130", Some("2025-03-03T13:31:02.000Z")),
        ("yyyyMMddHHmmss", "20250303120102", Some("2025-03-03T12:01:02.000Z")),
        ("M/d/yy h:mm a", "3/4/99 12:05 AM", Some("2099-03-04T00:05:00.000Z")),
        ("Hmm", "905", Some("1970-01-01T09:05:00.000Z")),
        ("ss.SSSSSS", "01.5", Some("1970-01-01T00:00:01.500Z")),
        ("yyyy-DDD[ HH][X]", "2024-366+01", Some("2024-12-30T23:00:00.000Z")),
        ("yyyy-MM HH VV", "2025-07 09 Asia/Tokyo", Some("2025-07-01T00:00:00.000Z")),
        ("MM HH z yyyy", "07 12 EDT 2025", Some("2025-07-01T16:00:00.000Z")),
        ("yyyy-DDD", "2025-366", None),
        ("yyyy-MM-dd", "2025-02-29", None),
        ("yyyy-MM-dd", "2025-2-28", None),
        ("yyyy-MM-dd", "2025-02-28 ", None),
        ("ss.SS", "01.123", None),
        ("HH a", "13 AM", None),
        ("hh", "00", None),
        ("KK", "12", None),
        ("H:m", "999999999:999999999", None),
    ] {
        let instant = DatePattern::for_parsing(pattern).unwrap().parse(text.as_bytes(), Zone::UTC);
        let shown = instant.map(|instant| timestamp_iso(instant, Zone::UTC));
        assert_eq!(shown.as_deref(), expected, "{pattern}");
    }
}

#[test]
fn refuses() {
    for pattern in ["YYYY", "ddd", "MMMMM", "yyyyTHH", "'open", "]", "#", &"[".repeat(100_000)] {
        assert!(DatePattern::for_formatting(pattern).is_err(), "{pattern}");
    }
    assert!(DatePattern::for_parsing("EEE").is_err());
}
