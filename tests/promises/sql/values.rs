//! A value comes back from a database as it went in, digit for digit, and a parameter is never SQL.

use super::*;

on_both!(every_kind_of_value_survives, decimals_are_exact);
on_old_mysql!(every_kind_of_value_survives, decimals_are_exact);

#[tokio::test]
async fn every_kind_of_value_survives_a_pooler() {
    let pooler = PgBouncer::start(SqlServer::postgres(), "transaction", 2);
    let mut db = SqlServer::postgres().database().await;
    db.url = db.url_at(&pooler.address);
    every_kind_of_value_survives(db).await;
}

async fn answer(rig: &Rig, statement: &str, params: Value) -> String {
    rig.expect(
        "done",
        scripted("k", 0, json!([{ "sql": ["db", statement, params] }])),
    )
    .await;
    rig.state("clerk", "k", "answer").await.text().to_owned()
}

async fn every_kind_of_value_survives(db: Db) {
    let (bytes, time, big) = if db.is_postgres() {
        ("BYTEA", "TIMESTAMP", "NUMERIC")
    } else {
        ("BLOB", "DATETIME(3)", "BIGINT UNSIGNED")
    };
    let columns = format!(
        "a BOOLEAN, b BIGINT, c {big}, d FLOAT8, e TEXT, f {bytes}, g JSON, h DATE, i {time}, j TIME, k INT, l FLOAT4"
    );
    db.run(&format!("CREATE TABLE t ({columns})")).await;
    let rig = clerk(&db, "", "").await;
    let params = json!([
        { "bool": true }, { "int": i64::MIN }, { "unsigned": u64::MAX }, { "float": 0.1 }, { "text": "温度🔥'); DROP TABLE t; -- ?" },
        { "bytes": [0, 255] }, { "json": [1] }, { "text": "2027-01-02" }, { "text": "2027-01-02T03:04:10.25" }, { "text": "03:04:00" },
        "null", { "float": 0.1 },
    ]);
    answer(
        &rig,
        "INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params,
    )
    .await;
    let wanted = r#"[{"a":true,"b":-9223372036854775808,"c":18446744073709551615,"d":0.1,"e":"温度🔥'); DROP TABLE t; -- ?","f":[0,255],"g":[1],"h":"2027-01-02","i":"2027-01-02T03:04:10.25","j":"03:04:00","k":null,"l":0.1}]"#;
    assert_eq!(answer(&rig, "SELECT * FROM t", json!([])).await, wanted);
}

async fn decimals_are_exact(db: Db) {
    let rig = clerk(&db, "", "").await;
    let mut random = fastrand::Rng::with_seed(6);
    let mut digits = |count| {
        (0..random.usize(1..count))
            .map(|_| ['0', '0', '1', '9'][random.usize(..4)])
            .collect::<String>()
    };
    let made = (0..40).map(|_| format!("-1{}.{}", digits(30), digits(25)));
    for decimal in ["0", "0.00", "0.00001", "10000", "100000000.5", "-0.5"]
        .map(String::from)
        .into_iter()
        .chain(made)
    {
        let sum = answer(&rig, "SELECT ? + 0 AS d", json!([{ "decimal": decimal }])).await;
        assert_eq!(sum, format!(r#"[{{"d":{decimal}}}]"#));
    }
}
