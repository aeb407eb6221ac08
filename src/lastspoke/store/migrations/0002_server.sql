-- What the server keeps. A digest is raw SHA-256: no secret is stored.

CREATE TABLE api_keys (
    id          {name} PRIMARY KEY,         -- the part of the key that may be shown
    digest      {bytes} NOT NULL UNIQUE,
    namespace   {name} NOT NULL,
    name        {name},
    created_at  BIGINT NOT NULL
);

CREATE TABLE user_tokens (
    digest      {bytes} PRIMARY KEY,
    owner       BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    api_key     {name} REFERENCES api_keys ON DELETE CASCADE, -- the one that minted it, if any
    expires_at  BIGINT NOT NULL
);

CREATE INDEX user_tokens_by_owner ON user_tokens (owner);

-- The codes in sign-in links. Each can be traded for an API key once.
CREATE TABLE sign_ins (
    digest      {bytes} PRIMARY KEY,
    namespace   {name} NOT NULL,
    expires_at  BIGINT NOT NULL
);

-- Writes that were made under an Idempotency-Key, and calls that a webhook delivered. It names no
-- user, and outlives a forget.
CREATE TABLE receipts (
    digest      {bytes} PRIMARY KEY,        -- of the namespace, and the key or the call's id
    request     {bytes} NOT NULL,           -- a digest of the request, keyed with the key
    expires_at  BIGINT NOT NULL
);

CREATE INDEX receipts_by_expiry ON receipts (expires_at);
