//! Reading objects, prefixes and globs.

use super::proxy::{Fate, Proxy, Stall, error};
use super::{Scene, assert_fails, finish, succeeded};
use crate::sandbox::Outcome;

pub(super) const NUMBERS: &str = "CREATE STREAM s (v BIGINT) USING json OPTIONS (path '@/in');";

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn a_path_is_an_object_a_prefix_or_a_glob() {
    let scene = Scene::new();
    let names = ["a1.csv", "a 2+%.csv", "b/a3.csv", "é4.csv", "_5.csv", "6.csv.tmp", ".b/7.csv"];
    for (power, name) in names.iter().enumerate() {
        scene.put(&format!("in/{name}"), format!("k;v\nx;{}\n", 1 << power));
    }
    scene.put("inside.csv", "k;v\nx;1000\n");
    let paths = [("in", 15), ("in/", 15), ("in/a 2+%.csv", 2), ("in/a*", 3), ("in/**/a?.csv", 5)];
    for (path, total) in paths.into_iter().chain([("in/{a1,é4}.csv", 9), ("in*", 1015)]) {
        let answer = scene.answer(&format!("SELECT sum(v) AS total FROM '@/{path}'"));
        assert_eq!(answer, format!("total {total}"), "{path}");
    }
    let described = scene.answer("DESCRIBE '@/in'");
    assert!(described.contains("BIGINT") && described.contains("sep ';'"), "{described}");
    let join = "CREATE TABLE t USING csv OPTIONS (path '@/in'); \
        SELECT sum(t.v) AS total FROM '@/inside.csv' s JOIN t ON s.k = t.k";
    assert_eq!(scene.answer(join), "total 15");

    let declare = |rest: &str| scene.run(&format!("CREATE {rest}; SELECT * FROM s"), "--once");
    assert_fails(&declare("STREAM s (v INT) USING csv OPTIONS (path '@/a.csv')"), "no object");
    assert_fails(&declare("TABLE s (v INT) USING csv OPTIONS (path '@/im')"), "no object");
    assert_fails(&declare("STREAM s USING csv OPTIONS (path '@/in', follow 'true')"), "not grow");
    let empty = succeeded(declare("STREAM s (v INT) USING csv OPTIONS (path '@/im')"));
    assert!(empty.stderr.contains("nothing to read yet under s3://tests/"), "{}", empty.stderr);
    let sql = format!(
        "{NUMBERS} CREATE SINK o USING json OPTIONS (path '@/in/o'); INSERT INTO o SELECT * FROM s"
    );
    assert_fails(&scene.run(&sql, "--once"), "would read what this query writes");
}

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn a_listing_goes_on_past_a_thousand_objects() {
    let (scene, proxy) = (Scene::new(), Proxy::new(|_| Fate::Pass));
    (0..1100).for_each(|v| scene.put(&format!("in/{v}"), format!("{{\"v\":{v}}}")));
    let sql = format!("{NUMBERS} SELECT count(*) AS n, sum(v) AS total FROM s");
    let outcome = succeeded(finish(&mut scene.command(&proxy.endpoint, &sql, "--drain")));
    assert_eq!(outcome.stdout, "{\"n\":1100,\"total\":604450}\n");
    assert_eq!((proxy.count("continuation-token"), proxy.count("/in/")), (1, 1100));
}

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn a_watched_prefix_is_listed_at_most_once_a_second() {
    let (scene, proxy) = (Scene::new(), Proxy::new(|_| Fate::Pass));
    let started = std::time::Instant::now();
    let run = scene.start(&proxy.endpoint, &format!("{NUMBERS} SELECT v FROM s"), "");
    run.says("nothing to read yet");
    for row in ["{\"v\":1}", "{\"v\":2}"] {
        scene.put(&format!("in/{}", &row[5..6]), row);
        assert_eq!(run.line(), row);
    }
    // Two more are made at the start.
    assert!(proxy.count("list-type") as u64 <= started.elapsed().as_secs() + 2);
}

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn a_large_object_takes_a_request_per_mebibyte_and_is_resumed_within() {
    let (scene, proxy) = (Scene::new(), Proxy::new(|_| Fate::Pass));
    let line = |v| format!("{{\"v\":{v},\"pad\":\"{:1000}\"}}\n", "");
    scene.put("in/big", (0..75_000).map(line).collect::<String>() + "broken\n");
    let sql = format!("{NUMBERS} SELECT count(*) AS n, sum(v) AS total FROM s EMIT COMPLETE");
    let flags = "--once --checkpoint @/saved --threads 2";
    let first =
        succeeded(finish(scene.command(&proxy.endpoint, &sql, flags).arg("--max-batches=1")));
    assert!(first.stdout.starts_with("{\"n\":6"), "{}", first.stdout);
    assert!((64..=74).contains(&proxy.count("/in/big")), "{}", proxy.count("/in/big"));
    let second = succeeded(scene.run(&sql, flags));
    assert_eq!(second.stdout, "{\"n\":75000,\"total\":2812462500}\n");
    assert!(second.stderr.contains("line 75001"), "{}", second.stderr);
}

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn an_object_that_is_replaced_while_it_is_read_is_never_mixed_with_its_successor() {
    let scene = Scene::new();
    let text = |v: u32| format!("{{\"v\":{v},\"pad\":\"{:1000}\"}}\n", "").repeat(3000);
    scene.put("in/a", text(1));
    let stall = Stall::new(1, |request| request.contains("/in/a"));
    let sql = format!("{NUMBERS} SELECT sum(v) AS total FROM s");
    let child = stall.catch(&scene, &sql, "--drain");
    scene.put("in/a", text(2));
    stall.release();
    let outcome = Outcome::of(child.wait_with_output().unwrap());
    assert_fails(&outcome, "in/a: it was replaced or deleted while it was read");
    assert_eq!(scene.answer(&sql), "total 6000");
}

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn only_what_spark_has_committed_is_read_also_through_a_glob_or_in_one_partition() {
    let scene = Scene::new();
    scene.put("out/k=a/part-1.json", "{\"v\":1}\n");
    scene.put("out/k=a/part-2.json", "{\"v\":2}\n");
    scene.put("out/_spark_metadata/0", "v1\n{\"path\":\"k=a/part-1.json\",\"action\":\"add\"}");
    let total = |path: &str| format!("SELECT sum(v) AS total FROM '@/{path}'");
    for path in ["out", "out/k=*/*.json", "out/k=a/", "out/k=a/part-*"] {
        assert_eq!(scene.answer(&total(path)), "total 1", "{path}");
    }
    let proxy = Proxy::new(|request| match request.contains("_spark_metadata") {
        true => error(403, "AccessDenied"),
        false => Fate::Pass,
    });
    let outcome = finish(&mut scene.command(&proxy.endpoint, &total("out/k=a/"), "--drain"));
    assert_eq!(succeeded(outcome).stdout, "{\"total\":3}\n");
}

#[test]
#[ignore = "needs SeaweedFS: run it under .ci/with-s3"]
fn an_object_in_a_pruned_folder_is_never_requested() {
    let (scene, proxy) = (Scene::new(), Proxy::new(|_| Fate::Pass));
    scene.put("in/day=1/malformed.json", "{\"v\":");
    scene.put("in/day=2/wanted.json", "{\"v\":20}");
    let sql = "CREATE STREAM s (v BIGINT, day INT) USING json OPTIONS (path '@/in'); \
        SELECT v FROM s WHERE day = 2";
    let outcome = succeeded(finish(&mut scene.command(&proxy.endpoint, sql, "--once")));
    assert_eq!(outcome.stdout, "{\"v\":20}\n");
    assert_eq!((proxy.count("malformed.json"), proxy.count("wanted.json")), (0, 1));
}
