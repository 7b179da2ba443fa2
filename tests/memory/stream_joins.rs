//! Joins of streams that have no equality, which spill in blocks.

use super::{TINY, input, rows, run};

#[test]
fn a_join_with_no_equality_spills_and_gives_the_same_rows() {
    let sandbox = input();
    for query in [
        "SELECT a.k, a.v, b.v AS w FROM timed a FULL JOIN timed b
         ON b.ts > a.ts AND b.ts < a.ts + INTERVAL 20 MILLISECONDS AND a.v < b.v EMIT APPEND",
        "SELECT k, v FROM e WHERE k NOT IN (SELECT k + 1 FROM e WHERE v = 7) EMIT APPEND",
    ] {
        let expected = rows(&[run(&sandbox, query, &[])]);
        assert!(!expected.is_empty(), "{query}");
        assert!(rows(&[run(&sandbox, query, &TINY)]) == expected, "{query}");
    }
}
