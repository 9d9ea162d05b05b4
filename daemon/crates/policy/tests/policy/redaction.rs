use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hearthgate_policy::{Redactor, contains_marker, credentials_in};
use serde_json::{Value, json};

use crate::cases::Filler;

/// The text with each marker as `#`.
fn brief(text: &str) -> String {
    regex::Regex::new(r"\[hearthgate:redacted:[\w-]+\]").unwrap().replace_all(text, "#").into_owned()
}

#[test]
fn the_whole_secret_goes_and_nothing_around_it() {
    let table = [
        ("a\n{{pem:RSA PRIVATE KEY}}\nb {{pem:EC PRIVATE KEY}}.", "a\n#\nb #."),
        (
            "  1\t-----BEGIN PRIVATE KEY-----\n  2\t{{b64:64}}\n  3\t{{b64:12}}\n  4\t-----END PRIVATE KEY-----\n",
            "  1\t#\n",
        ),
        ("-----BEGIN PRIVATE KEY-----\r\n{{b64:64}}\r\n{{b64:9}}", "#"),
        ("密钥是sk_live_{{alnum:32}}请保管", "密钥是#请保管"),
        ("\x1b[32mghp_{{alnum:36}}\x1b[0m, {{jwt}}.", "\x1b[32m#\x1b[0m, #."),
        ("postgres://app:p@s#{{alnum:9}}@db:5432/a?x=b@c", "postgres://app:#@db:5432/a?x=b@c"),
        ("Server=a;Password={{alnum:9}};Pooling=true", "Server=a;Password=#;Pooling=true"),
        ("A=1\r\nDB_PASSWORD={{alnum:9}};&({{alnum:9}}\r\nB=2", "A=1\r\nDB_PASSWORD=#\r\nB=2"),
        (r#"{"log":"{\"api_key\":\"{{alnum:32}}\",\"n\":1}"}"#, r##"{"log":"{\"api_key\":\"#\",\"n\":1}"}"##),
        (r#"{"env":"A=1\nTOKEN={{alnum:32}}\nB=2"}"#, r#"{"env":"A=1\nTOKEN=#\nB=2"}"#),
        ("GET /a?token={{hex:32}}&page=2", "GET /a?token=#&page=2"),
        ("token={{alnum:30}} secret={{alnum:30}}", "token=# secret=#"),
    ];
    let mut filler = Filler::new(1);
    for (text, expected) in table {
        assert_eq!(brief(&Redactor::default().text(&filler.fill(text))), expected);
    }
}

#[test]
fn records_lose_weak_values_too_and_replies_keep_them() {
    let table = [
        ("app --password hunter2 --token=abc -v", "app --password # --token=# -v"),
        ("PGPASSWORD=x1 psql", "PGPASSWORD=# psql"),
        ("mysql -uroot -phunter2 shop", "mysql -uroot -p# shop"),
        ("sshpass -p 'a b' ssh nas", "sshpass -p '#' ssh nas"),
        ("curl -u kim:pw1 https://a.example", "curl -u kim:# https://a.example"),
        (r#"{"password": "a \" b", "user": "kim"}"#, r##"{"password": "#", "user": "kim"}"##),
        (
            "ALTER USER a IDENTIFIED BY 'pw1'; ALTER ROLE b PASSWORD 'pw2'",
            "ALTER USER a IDENTIFIED BY '#'; ALTER ROLE b PASSWORD '#'",
        ),
        ("Authorization: Bearer abc\nCookie: a=1; b=2\n", "Authorization: Bearer #\nCookie: #\n"),
        ("postgres://user:pass@localhost/prod", "postgres://user:#@localhost/prod"),
        ("password: correct horse battery\nuser: kim", "password: #\nuser: kim"),
    ];
    for (text, expected) in table {
        assert_eq!(brief(&Redactor::default().text_strict(text)), expected);
        assert_eq!(Redactor::default().text(text), text);
    }
    let ordinary = [
        "sshd[1]: Failed password for root from 10.0.0.1",
        "sudo: kim : PWD=/home/kim ; COMMAND=/bin/ls",
        "open /etc/passwd: permission denied",
        "app --password-file /run/pw --no-password --max-tokens=5 auth=ldap",
        "mysql -p shop",
    ];
    for text in ordinary {
        assert!(matches!(Redactor::default().text_strict(text), Cow::Borrowed(_)), "{text}");
    }
}

#[test]
fn json_keeps_its_shape_and_its_types() {
    let mut filler = Filler::new(2);
    let mut reply = json!({
        "apiKey": "{{alnum:32}}", "password": 1234, "token": null, "nextPageToken": "abcDEF123ghiJKL456mno",
        "env": [{ "name": "DB_PASSWORD", "value": "{{alnum:20}}" }], "args": ["--token", "{{alnum:20}}", "x"],
    });
    filler.fill_json(&mut reply);
    reply[filler.fill("ghp_{{alnum:36}}")] = json!(true);
    assert_eq!(Redactor::default().json(&mut reply), 4);
    let expected = json!({
        "apiKey": "#", "password": 1234, "token": null, "nextPageToken": "abcDEF123ghiJKL456mno",
        "env": [{ "name": "DB_PASSWORD", "value": "#" }], "args": ["--token", "#", "x"], "#": true,
    });
    assert_eq!(brief(&reply.to_string()), expected.to_string());

    let mut record =
        json!({ "password": 1234, "credentials": { "pin": "1" }, "argv": ["--password", "a"], "limit": 5 });
    assert_eq!(Redactor::default().json_strict(&mut record), 3);
    assert_eq!(
        brief(&record.to_string()),
        r##"{"password":"#","credentials":{"pin":"#"},"argv":["--password","#"],"limit":5}"##
    );
}

#[test]
fn media_is_left_alone_and_a_text_blob_is_redacted_inside_its_encoding() {
    let mut filler = Filler::new(3);
    let image =
        json!({ "type": "image", "mimeType": "image/png", "data": filler.fill("iVBORw0KGgo/AKIA{{upper:16}}/AAA") });
    let file = STANDARD.encode(filler.fill("a=1\nTOKEN={{alnum:32}}\n"));
    let mut reply = json!([image, { "uri": "file:///a", "blob": file }]);
    assert_eq!(Redactor::default().json(&mut reply), 1);
    assert_eq!(reply[0], image);
    let file = String::from_utf8(STANDARD.decode(reply[1]["blob"].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(brief(&file), "a=1\nTOKEN=#\n");
}

#[test]
fn known_credentials_go_in_every_spelling() {
    let known = "open \"sesame\"/now";
    let redactor = Redactor::new([known, "hunt", "", "a"]);
    let json = Value::from(known).to_string();
    assert_eq!(brief(&redactor.text(&format!("x{known}y {json} open%20%22sesame%22%2Fnow"))), "x#y \"#\" #");
    assert_eq!(brief(&redactor.text("a hunt, a hunter")), "a #, a hunter");
    for user in ["a", "ab", "abc"] {
        assert!(contains_marker(&redactor.text(&STANDARD.encode(format!("{user}:{known}")))));
    }
    assert!(!format!("{redactor:?}").contains("sesame"));
}

#[test]
fn credentials_are_picked_out_of_an_upstreams_settings() {
    assert_eq!(credentials_in("DB_PASSWORD", "hunter2"), ["hunter2"]);
    assert_eq!(credentials_in("Authorization", "Bearer abc123"), ["abc123"]);
    assert_eq!(credentials_in("", "server postgres://app:a%40b1@db/x"), ["a%40b1", "a@b1"]);
    assert!(credentials_in("NODE_ENV", "production").is_empty());
    assert!(credentials_in("", "postgres://user:pass@localhost/prod").is_empty());
}

#[test]
fn nearly_every_generated_value_is_recognised() {
    let mut filler = Filler::new(4);
    for (template, most_missed) in
        [("PASSWORD={{alnum:16}}", 30), ("token: {{hex:32}}", 1), ("ghp_{{alnum:36}}", 1), ("secret={{b64:40}}", 6)]
    {
        let missed = (0..2000).filter(|_| !contains_marker(&Redactor::default().text(&filler.fill(template)))).count();
        assert!(missed <= most_missed, "{template}: {missed} of 2,000 missed");
    }
}

#[test]
fn a_marker_is_not_read_as_a_secret_and_hides_none() {
    let table = [
        ("app:{{alnum:18}}@tcp(db)/app", "app:#@tcp(db)/app"),
        ("{{pem:PRIVATE KEY}}: stays", "#: stays"),
        // The first secret takes in the start of the second's name.
        ("tskey-auth-{{alnum:24}}_x password={{alnum:20}}", "# password=#"),
        ("[hearthgate:redacted:ghp_{{alnum:36}}]", "[hearthgate:redacted:#]"),
    ];
    let redactor = Redactor::new(["private", "value"]);
    for (text, expected) in table {
        let clean = redactor.text_strict(&Filler::new(1).fill(text)).into_owned();
        assert_eq!(brief(&clean), expected);
        assert_eq!(redactor.text_strict(&clean), clean);
    }
}

#[test]
fn a_redacted_key_is_no_secrets_name() {
    let mut reply = json!({ "[hearthgate:redacted:private-key]": "a", "[hearthgate:redacted:jwt] password": "b" });
    assert_eq!(Redactor::default().json_strict(&mut reply), 1);
}

#[test]
fn keys_that_become_alike_keep_their_values() {
    let mut filler = Filler::new(1);
    let [a, b] = [(); 2].map(|()| filler.fill("ghp_{{alnum:36}}"));
    let mut reply = json!({ "[hearthgate:redacted:github] 2": 0, a: 1, b: 2 });
    assert!(Redactor::default().would_change_strict(reply.as_object().unwrap()));
    assert_eq!(Redactor::default().json(&mut reply), 2);
    assert!(reply.as_object().unwrap().values().eq(&[0, 1, 2]));
    assert!(!Redactor::default().would_change_strict(reply.as_object().unwrap()));
}
