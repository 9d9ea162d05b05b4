PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE chain (
    seq  INTEGER PRIMARY KEY,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);
INSERT INTO chain VALUES(1,'{"time":"2027-01-02T09:13:14.690527Z","kind":"event","event":"created","detail":{"version":1,"log":"5b5dbefb015940d85020ee30fbda9c06","hash":"sha256","public_key":"97813931f9c79402e0fff0659b8f7ad410465d51e15c3a9500e4b8cfaf076e9a"}}','cc048f8ba57581b363ed7c01a857829c88a1d020400cf485954d8a2c699747a8');
INSERT INTO chain VALUES(2,'{"time":"2027-01-02T09:13:14.676600Z","kind":"event","event":"start","detail":{"instance":"673de1b1fe975ffd","version":"0.1.0"}}','26ef0b67a7ea4eb4ea1d8880a67ee00d030d5a45d400f42949324327ad0890f7');
INSERT INTO chain VALUES(3,'{"time":"2027-01-02T09:13:14.676534Z","kind":"decision","agent":"laptop","tool":"tool_0","verdict":"allow","call":"c25c5ab4b3472a06","transport":"stdio","args":{"path":"/srv/share/é.txt"},"policy_hash":"0123456789abcdef"}','97577eac5457d62e826bc508d3779b816fec0c8b8d6bf34cad767a35d19bb202');
INSERT INTO chain VALUES(4,'{"time":"2027-01-02T09:13:14.676534Z","kind":"outcome","call":"c25c5ab4b3472a06","outcome":"ok","duration_us":120}','1c1a96ff8c1d7a95ea5466d68024c2504fd4124e13bab0a62cc3b9e693aeb7c6');
INSERT INTO chain VALUES(5,'{"time":"2027-01-02T09:13:14.696847Z","kind":"event","event":"stop","detail":{"instance":"673de1b1fe975ffd","version":"0.1.0"}}','f1bdec45b4f33b17817d3cf8ebddae76fd0baa0a5af991aa02149220cd09a472');
INSERT INTO chain VALUES(6,'{"time":"2027-01-02T09:13:14.700256Z","kind":"event","event":"start","detail":{"instance":"3b531a0f8bd58fb3","version":"0.1.0"}}','e71222c6a5b595b75fc1404788e3b80d73b88ef91042a40fc235af7674a24d9d');
INSERT INTO chain VALUES(7,'{"time":"2027-01-02T09:13:14.702830Z","kind":"event","event":"pin","detail":{"change":"first_seen","upstream":"files","pins":[{"upstream":"files","name":"read","accepted":{"hash":"1","seen":"2027-01-02T09:13:14.702824315Z","definition":{"description":"1"}},"pending":null}]}}','ce4423b7f378024cc95ac0876cf4c5f6247b840fd127946d62d60bb70f40f11c');
INSERT INTO chain VALUES(8,'{"time":"2027-01-02T09:13:14.703726Z","kind":"event","event":"stop","detail":{"instance":"3b531a0f8bd58fb3","version":"0.1.0"}}','4ebcc82ca34f4f9655d9460b1113403ff200a2940e692366695e0b48dcfce913');
INSERT INTO chain VALUES(9,'{"time":"2027-01-02T09:13:14.707946Z","kind":"event","event":"token","detail":{"change":"created","token":{"id":"3bd820316229","agent":"laptop","created":"2027-01-02T09:13:14.707538954Z","expires":null,"revoked":null},"sha256":"b69762936121a77a9d595b5d7191f779f171a2fe70f8cbfd2bbb37ee9c1740a9"}}','39c60666f9825085b1d4125dc7308f907ef6ca539657625d9c00a4c5578806fe');
CREATE INDEX decisions ON chain (substr(body, 57, instr(body, ',"call":') - 57))
    WHERE substr(body, 47, 1) = 'd';
CREATE INDEX outcomes ON chain (substr(body, 64, 16))
    WHERE substr(body, 47, 1) = 'o';
CREATE INDEX events ON chain (substr(body, 63, instr(body, '","detail":') - 63))
    WHERE substr(body, 47, 1) = 'e';
CREATE INDEX times ON chain (seq >> 14, substr(body, 10, 27))
    WHERE substr(body, 47, 1) <> 'o';
COMMIT;
