"""The fake controller's resources: CRUD, paging, a part of the filter language, and roles."""

import datetime
import re
import secrets
import uuid

from cryptography import x509
from fake_ziti_tls import Reply

ROLE_FIELDS = {
    "identities": "identityRoles",
    "services": "serviceRoles",
    "edge-routers": "edgeRouterRoles",
    "posture-checks": "postureCheckRoles",
}
POLICIES = ("service-policies", "edge-router-policies", "service-edge-router-policies")
DEFAULTS = {
    "identities": {
        "authPolicyId": "default",
        "disabled": False,
        "isMfaEnabled": False,
        "roleAttributes": [],
        "externalId": None,
        "envInfo": {},
        "enrollment": {},
    },
    "services": {"configs": None, "roleAttributes": None, "terminatorStrategy": "smartrouting", "maxIdleTimeMillis": 0},
    "edge-routers": {"isOnline": False, "isVerified": False, "disabled": False, "roleAttributes": None},
    "cas": {"verificationToken": "RkJh6q4V5", "isVerified": False},
}
KINDS = [
    "api-sessions",
    "auth-policies",
    "authenticators",
    "cas",
    "circuits",
    "config-types",
    "configs",
    "controllers",
    "enrollments",
    "external-jwt-signers",
    "links",
    "posture-check-types",
    "revocations",
    "routers",
    "sessions",
    "terminators",
]
CLAUSE = re.compile(r'(?:anyOf\()?(\w+)\)?\s*(=|i?contains)\s*"((?:[^"\\]|\\["\\fnrt])*)"( or |$)')


def error(status, code, message="", **cause):
    return Reply(status, {"error": {"code": code, "message": message, "cause": cause}, "meta": {}})


def data(value, status=200):
    return Reply(status, {"data": value, "meta": {}})


def predicate(text):
    """Clauses joined by `or`. Like the controller, it undoes escapes one after another, and so misreads some."""
    clauses, at = [], 0
    while at < len(text):
        if not (clause := CLAUSE.match(text, at)):
            raise error(400, "INVALID_FILTER", "The filter query supplied is invalid")
        value = clause[3]
        for escape, plain in [("\\\\", "\\"), ('\\"', '"'), ("\\n", "\n"), ("\\t", "\t"), ("\\\\", "\\")]:
            value = value.replace(escape, plain)
        clauses.append((clause[1], clause[2], value))
        at = clause.end()

    def holds(row, name, operator, value):
        held = row.get(f"{name}Id", row.get(name)) or ""

        if operator == "icontains":
            return value.upper() in held.upper()
        return value in held if operator == "contains" or isinstance(held, list) else value == held

    return lambda row: not clauses or any(holds(row, *clause) for clause in clauses)


def page(rows, query):
    rows = list(filter(predicate(query.get("filter", "")), rows))
    limit, offset = min(int(query.get("limit", 10)), 500), min(int(query.get("offset", 0)), 100_000)
    pagination = {"limit": limit, "offset": offset, "totalCount": len(rows)}
    return Reply(200, {"data": rows[offset : offset + limit], "meta": {"pagination": pagination}})


def selects(policy, kind, row):
    roles = policy.get(ROLE_FIELDS[kind]) or []
    held = [role[1:] in (row.get("roleAttributes") or []) for role in roles if role.startswith("#")]
    by_attribute = held and (all(held) if policy["semantic"] == "AllOf" else any(held))
    return bool("#all" in roles or f"@{row['id']}" in roles or by_attribute)


def merge(row, patch):
    for key, value in patch.items():
        if isinstance(value, dict) and key not in ("data", "tags", "appData", "schema") and row.get(key):
            merge(row[key], value)
        else:
            row[key] = value


class Store:
    def __init__(self, signer):
        self.signer = signer
        self.rows = {kind: {} for kind in [*KINDS, *ROLE_FIELDS, *POLICIES]}
        self.rows["transit-routers"] = self.rows["routers"]
        self.passwords, self.overrides = {}, {}
        updb = {"allowed": True, "maxAttempts": 0, "minPasswordLength": 5, "lockoutDurationMinutes": 0}
        updb |= dict.fromkeys(("requireMixedCase", "requireNumberChar", "requireSpecialChar"), False)
        primary = {"cert": {"allowed": True, "allowExpiredCerts": True}, "updb": updb}
        primary["extJwt"] = {"allowed": True, "allowedSigners": None}
        self.add("auth-policies", id="default", name="Default", primary=primary, secondary={"requireTotp": False})
        for name in ("intercept.v1", "host.v1", "host.v2"):
            self.add("config-types", name=name, schema={"type": "object"})
        self.add("posture-check-types", id="MFA", name="MFA Check")

    def add(self, kind, /, **fields):
        row_id = fields.get("id") or secrets.token_hex(5)
        times = dict.fromkeys(("createdAt", "updatedAt"), "2026-01-01T00:00:00.000Z")
        row = {"_links": {"self": {"href": f"./{kind}/{row_id}"}}, **times, "id": row_id, "tags": {}}
        row |= DEFAULTS.get(kind, {}) | fields
        self.rows[kind][row_id] = row
        if kind == "edge-routers":
            self.rows["routers"][row_id] = row
        return row

    def get(self, kind, row_id):
        if row_id not in self.rows.get(kind, {}):
            raise error(404, "NOT_FOUND", "The resource requested was not found or is no longer available")
        return self.rows[kind][row_id]

    def reference(self, kind, row_id):
        row = self.get(kind, row_id)
        return {"_links": row["_links"], "entity": kind, "id": row_id, "name": row["name"]}

    def enroll(self, kind, holder, method, expires=None, **_):
        tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
        token, side = (
            str(uuid.uuid4()),
            {"identities": "identity", "edge-routers": "edgeRouter"}.get(kind, "transitRouter"),
        )
        secret = {"token": token, "jwt": self.signer.jwt(jti=token, sub=holder["id"], em=method)}
        owner = {f"{side}Id": holder["id"], side: self.reference(kind, holder["id"])}
        row = self.add("enrollments", method=method, expiresAt=expires or tomorrow.isoformat(), **secret, **owner)
        if kind == "identities":
            holder["enrollment"] = {method: {"id": row["id"], **secret}}
        else:
            holder |= {"enrollmentJwt": secret["jwt"], "enrollmentToken": token}
        return row

    def create(self, kind, body):
        if "name" in body and any(row.get("name") == body["name"] for row in self.rows[kind].values()):
            reason = f"duplicate value '{body['name']}' in unique index on {kind} store"
            raise error(400, "COULD_NOT_VALIDATE", field="name", reason=reason, value=body["name"])
        for target, field in ROLE_FIELDS.items():
            for role in body.get(field, []) if kind in POLICIES else []:
                if role.startswith("@"):
                    self.get(target, role[1:])
        if kind == "enrollments":
            return self.enroll(
                "identities", self.get("identities", body["identityId"]), body["method"], body["expiresAt"]
            )
        if kind == "configs":
            body["configType"] = self.reference("config-types", body["configTypeId"])
        if kind == "terminators":
            body |= {"serviceId": body["service"], "service": self.reference("services", body["service"])}
        if kind == "authenticators" and "password" in body:
            self.passwords[body["username"]] = (body.pop("password"), body["identityId"])
        methods = body.pop("enrollment", {})
        row = self.add(kind, **body)
        for method in ["erott"] if kind.endswith("routers") and "id" not in body else methods:
            self.enroll(kind, row, method)
        return row

    def patch(self, kind, row, body, by_fabric):
        """With the controller's own faults."""
        body.pop("encryptionRequired", None)
        updb = body.get("primary", {}).get("updb", {})
        if "minPasswordLength" in updb:
            updb["minPasswordLength"] = 5
        if "requireNumberChar" in updb:
            updb["requireNumberChar"] = updb.get("requireMixedCase", False)
        if kind == "authenticators":
            body.pop("password", None)
        if kind in ("routers", "transit-routers") and not by_fabric:
            body = {key: body[key] for key in body.keys() & {"name", "tags"}}
        merge(row, {key: None if value == [] else value for key, value in body.items()})

    def delete(self, kind, row_id):
        if router := self.get(kind, row_id).get("transitRouterId"):
            self.get("routers", router)
        for rows in self.rows.values():
            for gone in [
                key for key, row in rows.items() if row_id in (key, row.get("identityId"), row.get("edgeRouterId"))
            ]:
                del rows[gone]

    def related(self, kind, row, part, policy_type=None):
        rows = self.rows.get(part, {}).values()
        if kind in POLICIES:
            return [other for other in rows if selects(row, part, other)]
        if part in POLICIES:
            return [policy for policy in rows if selects(policy, kind, row)]
        if part in ROLE_FIELDS and kind in ROLE_FIELDS:
            policies = [policy for name in POLICIES for policy in self.related(kind, row, name)]
            policies = [policy for policy in policies if policy_type in (None, policy.get("type", "").lower())]
            return [other for other in rows if any(selects(policy, part, other) for policy in policies)]
        return [other for other in rows if row["id"] in str(other) or other["id"] in (row.get("configs") or [])]

    def answer(self, request, steps):
        kind = steps[0]
        match request.method, steps[1:]:
            case "GET", [] if kind.endswith("-role-attributes"):
                holders = self.rows[next(name for name in ROLE_FIELDS if name.startswith(kind[:5]))].values()
                return data(sorted({name for row in holders for name in row.get("roleAttributes") or []}))
            case _ if kind not in self.rows:
                return error(404, "NOT_FOUND")
            case "GET", []:
                # One enrollment that outlived its transit router spoils the whole list.
                for row in self.rows[kind].values() if kind == "enrollments" else []:
                    if "transitRouter" in row:
                        self.get("routers", row["transitRouter"]["id"])
                return page(self.rows[kind].values(), request.query)
            case "POST", []:
                return data({"id": self.create(kind, request.json)["id"], "_links": {}}, 201)
            case "GET", [row_id]:
                return data(self.get(kind, row_id))
            case "PUT", [row_id]:
                self.get(kind, row_id)
                self.add(kind, id=row_id, **request.json)
            case "PATCH", [row_id]:
                self.patch(kind, self.get(kind, row_id), request.json, request.path.startswith("/fabric"))
            case "DELETE", [row_id]:
                self.delete(kind, row_id)
            case "POST", [row_id, "disable" | "enable" as action]:
                self.get(kind, row_id)["disabled"] = action == "disable"
            case "POST", [row_id, "refresh"]:
                self.get(kind, row_id).update(request.json)
            case "GET", [row_id, "policy-advice", service_id]:
                identity, service = self.get(kind, row_id), self.get("services", service_id)
                allowed = {
                    name: service in self.related(kind, identity, "services", name.lower()) for name in ("Dial", "Bind")
                }
                return data({f"is{name}Allowed": value for name, value in allowed.items()})
            case "POST", [row_id, "verify"]:
                row = self.get(kind, row_id)
                proof = x509.load_pem_x509_certificate(request.body).subject.rfc4514_string()
                row["isVerified"] = proof == f"CN={row['verificationToken']}"
            case "GET", [row_id, "service-configs"]:
                pairs = self.overrides.get(row_id, [])
                return data([pair | {"config": self.reference("configs", pair["configId"])} for pair in pairs])
            case method, [row_id, "service-configs"]:
                self.overrides[row_id] = request.json if method == "POST" else []
            case "GET", [_, "route-path"]:
                return data({"routePath": []})
            case "GET", [row_id, "jwt"]:
                return Reply(200, self.signer.jwt(sub=row_id).encode(), {"content-type": "application/jwt"})
            case "GET", [row_id, part]:
                return page(
                    self.related(kind, self.get(kind, row_id), part, request.query.get("policyType")), request.query
                )
        return data({})
