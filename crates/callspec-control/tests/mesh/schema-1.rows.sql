-- The rows of schema-1.sqlite. Release 0.1 wrote the same statements to both databases.
INSERT INTO "callspec_mesh_executions" VALUES('e','r',0,1798950747068699,1799037147068699,1798950747068699,NULL,'{"node":"n","function":"f","kind":"reasoner"}','{"status":"failed","error":"no"}','{"a":1}','null');
INSERT INTO "callspec_mesh_instances" VALUES('n','10d8eb39449320b2c5808410ff44ca02','http://127.0.0.1:1','ready',1798950747060000,1798950747060000,1798950762060000,'{"id":"n","base_url":"http://127.0.0.1:1","instance_id":null,"team_id":null,"version":null,"lifecycle_status":null,"reasoners":null,"skills":[{"id":"f","description":null,"tags":null,"input_schema":null,"output_schema":null}],"callspec_token":null}');
INSERT INTO "callspec_mesh_migrations" VALUES(1);
INSERT INTO "callspec_mesh_notes" VALUES('e',1798950747076506,'e815e77217052d33be9809e966f2d323','{"message":"Noted","tags":[],"timestamp":"2027-01-03T04:32:27.076481Z"}');
INSERT INTO "callspec_mesh_planes" VALUES('plane_01a2d9d1f7b9767bacfa72a0916e2dd4',1798950747078000);
