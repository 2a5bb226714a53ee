-- Run this as the operator's database user, with psql --set password=... It needs CREATEROLE.
CREATE ROLE gpuledger_ui LOGIN PASSWORD :'password' CONNECTION LIMIT 20;
GRANT USAGE ON SCHEMA gpuledger TO gpuledger_ui;
GRANT SELECT ON ALL TABLES IN SCHEMA gpuledger TO gpuledger_ui;
-- For the tables that later migrations add.
ALTER DEFAULT PRIVILEGES IN SCHEMA gpuledger GRANT SELECT ON TABLES TO gpuledger_ui;
