-- Where a forgotten message was, so that importing its file again does not bring it back. Nothing
-- here comes from what it said.
CREATE TABLE forgotten (
    owner         BIGINT NOT NULL,
    conversation  BIGINT NOT NULL,
    seq           BIGINT NOT NULL,
    id_digest     {name} NOT NULL,
    role          {name} NOT NULL,
    created_at    BIGINT NOT NULL,
    PRIMARY KEY (owner, conversation, seq),
    FOREIGN KEY (owner, conversation) REFERENCES conversations ON DELETE CASCADE ON UPDATE CASCADE
);
