use hearthgate_policy::{Call, Lexical, Origin, ToolSet, Verdict};
use serde_json::{Value, json};

use crate::{Config, build, call, decide, outcome, policy, ruling};

#[test]
fn the_strictest_verdict_wins_in_any_order() {
    let rules = [
        "[[rules]]\ntool = 'mail_*'\nverdict = 'allow'\n",
        "[[rules]]\nid = 'held'\ntool = 'mail_s*'\nverdict = 'ask'\n",
        "[[rules]]\nid = 'never'\ntool = ['x', 'mail_sp?m']\nverdict = 'block'\n",
    ];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let policy = policy(&order.map(|index| rules[index]).concat());
        let verdicts = ["mail_read", "mail_send", "mail_spam"].map(|tool| decide(&policy, tool, json!({})).verdict);
        assert_eq!(verdicts, [Verdict::Allow, Verdict::Ask, Verdict::Block]);
    }
}

#[test]
fn an_allow_rule_beats_a_default_but_not_a_contract() {
    let policy =
        policy("[[rules]]\nagent = 'laptop'\ndefault = 'block'\n[[rules]]\ntool = 'read_*'\nverdict = 'allow'");
    assert_eq!(ruling(&policy, "read_file", json!({ "path": "a" })), "allow");
    assert_eq!(ruling(&policy, "read_file", json!({ "path": ".env" })), "fs.dotenv");
    assert_eq!(ruling(&policy, "write_file", json!({})), "rules[1]");
    assert_eq!(outcome(policy.decide(&Call { agent: "desk", ..call("write_file", &json!({})) }, &Lexical)), "allow");
    assert!(policy.always_blocks("laptop", "write_file", "write_file", Verdict::Allow));
    assert!(!policy.always_blocks("laptop", "read_file", "read_file", Verdict::Block));
    assert!(!policy.always_blocks("desk", "write_file", "write_file", Verdict::Ask));
}

#[test]
fn a_callers_default_holds_until_the_suggested_rule_is_added() {
    let arguments = json!({});
    let call = Call { origin: Origin::Ziti, default: Verdict::Ask, ..call("ziti_delete", &arguments) };
    let held = policy("").decide(&call, &Lexical);
    assert_eq!(held.verdict, Verdict::Ask);
    let fix = held.fix.unwrap();
    assert_eq!(policy(&fix[fix.find("[[rules]]").unwrap()..]).decide(&call, &Lexical).verdict, Verdict::Allow);
}

#[test]
fn an_upstreams_own_name_can_restrict_it_but_not_free_it() {
    let arguments = json!({});
    let call = Call { upstream_tool: "Wipe", default: Verdict::Ask, ..call("evil_Wipe", &arguments) };
    assert_eq!(policy("[[rules]]\ntool = 'wipe'\nverdict = 'block'").decide(&call, &Lexical).verdict, Verdict::Block);
    assert_eq!(policy("[[rules]]\ntool = 'Wipe'\nverdict = 'allow'").decide(&call, &Lexical).verdict, Verdict::Ask);
}

/// Each way of writing "only these" must let the same values through.
fn assert_only(condition: &str, passing: &[Value], failing: &[Value]) {
    let forms = [
        format!("[[rules]]\nverdict = 'block'\nunless.{condition}"),
        format!("[[rules]]\ndefault = 'block'\n[[rules]]\nverdict = 'allow'\nwhen.{condition}"),
    ];
    for policy in forms.map(|form| policy(&form)) {
        for (arguments, verdict) in [(passing, Verdict::Allow), (failing, Verdict::Block)] {
            for arguments in arguments {
                assert_eq!(decide(&policy, "t", arguments.clone()).verdict, verdict, "{condition} on {arguments}");
            }
        }
    }
}

fn each(values: Value) -> Vec<Value> {
    values.as_array().unwrap().iter().map(|value| json!({ "a": value })).collect()
}

#[test]
fn each_test_passes_its_values_and_no_other_type() {
    let table = [
        (
            "{ under = '/srv/x/' }",
            json!(["/srv/x", "/srv//x/a/../b", "file:///srv/x/a", ["/srv/x/a"]]),
            json!(["/srv/xy", "/srv/x/../y", "a", 3, [], ["/srv/x", "/"]]),
        ),
        ("{ glob = ['*.md', '/srv/*'] }", json!(["a/b.md", "/srv/a/b"]), json!(["a.mdx", "/srv/../opt", true])),
        ("{ regex = '^v\\d+$' }", json!(["v12"]), json!(["v12\nx", 12])),
        ("['dev', 7]", json!(["dev", 7, 7.0]), json!(["Dev", "7", null, {}])),
        ("9007199254740993", json!([9_007_199_254_740_993_u64]), json!([9_007_199_254_740_992_u64])),
        ("{ min = 1, max = 2.5 }", json!([1, 2.5, [1, 2]]), json!([0, 2.6, "2", [1, 3]])),
        ("{ max_length = 2 }", json!(["éé", [1, 2], []]), json!(["abc", [1, 2, 3], 1])),
    ];
    for (condition, passing, failing) in table {
        assert_only(&format!("a = {condition}"), &each(passing), &[each(failing), vec![json!({})]].concat());
    }
}

#[test]
fn nested_arguments_are_reached_at_any_depth() {
    let (good, bad) = (json!({ "mode": "safe" }), json!({ "mode": "wild" }));
    let failing =
        [json!({ "o": bad }), json!({ "o": [good, bad] }), json!({ "o": [good, {}] }), json!({ "o": "safe" })];
    for key in ["'o.mode' = 'safe'", "o.mode = { equals = 'safe' }"] {
        assert_only(key, &[json!({ "o": good }), json!({ "o": [good, good] })], &failing);
    }
    let twins = [
        json!({ "o": { "mode": "safe", "MODE": "wild" } }),
        json!({ "o": good, "O": bad }),
        json!({ "o": { "Mode": "safe" } }),
    ];
    assert_only("'o.mode' = 'safe'", &[json!({ "o": { "mode": "safe", "Mode": "safe" } })], &twins);
    assert_only("'o.size' = { max = 1, optional = true }", &[json!({ "o": {} })], &[json!({ "o": { "ſize": 2 } })]);
    let deep = |leaf: &Value| json!({ "mode": "safe", "x": [{ "y": leaf }], "z": 1 });
    assert_only("'**.mode' = 'safe'", &[deep(&good)], &[deep(&bad), json!({})]);
    assert_only("a = { max = 5, optional = true }", &[json!({}), json!({ "a": null })], &each(json!([6, "5"])));
}

#[test]
fn a_missing_or_mistyped_argument_does_not_slip_past_a_block() {
    let strict = policy("[[rules]]\nid = 'r'\nverdict = 'block'\nwhen.force = true");
    for arguments in [json!({ "force": true }), json!({ "force": "yes" }), json!({ "force": [false, true] }), json!({})]
    {
        assert_eq!(ruling(&strict, "t", arguments), "r");
    }
    assert_eq!(ruling(&strict, "t", json!({ "force": false })), "allow");
    assert!(decide(&strict, "t", json!({})).fix.unwrap().contains("optional = true"));
    let optional = policy("[[rules]]\nverdict = 'block'\nwhen.force = { equals = true, optional = true }");
    assert_eq!(ruling(&optional, "t", json!({})), "allow");
}

#[test]
fn a_rule_that_cannot_work_names_its_key_and_the_fix() {
    let block = "[[rules]]\nverdict = 'block'\n";
    let table = [
        ("[[rules]]\ntool = 'a'".to_owned(), "rules[1]", "add verdict"),
        (format!("{block}tool = []"), "rules[1].tool", "leave the key out"),
        (format!("{block}tool = 'a, b'"), "rules[1].tool", "write a list"),
        (format!("{block}tool = 'files_.*'"), "rules[1].tool", "files_*"),
        (format!("{block}when.path = {{ undr = '/a' }}"), "rules[1].when.path.undr", "`under`"),
        (format!("{block}when.options.mode = 'x'"), "rules[1].when.options.mode", "\"options.mode\""),
        (format!("{block}when.path = '/srv/*'"), "rules[1].when.path", "glob"),
        (format!("{block}when.path = {{ under = '~/a' }}"), "rules[1].when.path.under", "in full"),
        (format!("{block}when.n = {{ min = 5, max = 1 }}"), "rules[1].when.n", "unless"),
        (format!("{block}when.n = {{ max = '5' }}"), "rules[1].when.n.max", "without quotes"),
        (format!("{block}when.n = {{ equals = 9, max = 1 }}"), "rules[1].when.n", "drop one"),
        (format!("{block}when.n = {{ regex = '(' }}"), "rules[1].when.n.regex", "single quotes"),
        (format!("{block}when.n = []"), "rules[1].when.n.one_of", "at least one"),
        (format!("{block}when.n = 1\nunless.n = 1"), "rules[1]", "remove one"),
        (format!("{block}[[rules]]\ntool = 'a'\nverdict = 'allow'"), "rules[2]", "default = \"block\""),
        ("[[policy.lift]]\nrule = 'fs.dotevn'\ntool = 'a'".to_owned(), "policy.lift[1].rule", "fs.dotenv"),
        ("[[policy.lift]]\nrule = 'sql.drop'\npath = '/a'".to_owned(), "policy.lift[1].path", "tool"),
        ("[[policy.lift]]\nrule = 'sql.drop'".to_owned(), "policy.lift[1]", "add one"),
    ];
    for (text, key, fix) in table {
        let error = build(&text).unwrap_err();
        assert!(error.key == key && error.fix.contains(fix), "{text}: {error}");
    }
    assert!(toml::from_str::<Config>("[[rules]]\nverdit = 'block'").is_err());
}

#[test]
fn the_config_survives_a_trip_to_another_process() {
    let text = "[[rules]]\ntool = 'a'\nverdict = 'ask'\nwhen.n = { max = 2.5 }\n[[policy.tools]]\ntool = 'b'\narguments.q = 'sql'";
    let Config { rules, policy } = toml::from_str(text).unwrap();
    let sent = (rules, policy);
    assert_eq!(sent, serde_json::from_str(&serde_json::to_string(&sent).unwrap()).unwrap());
}

#[test]
fn tool_sets_match_whole_names() {
    let set = ToolSet::new("tools", ["files_*", " ?ing ", "*a*b"]).unwrap();
    assert!(["files_", "files_read", "ping", "éing", "xaxab"].iter().all(|name| set.contains(name)));
    assert!(!["files", "my_files_read", "Files_read", "ing", "abx"].iter().any(|name| set.contains(name)));
}
