-- What `vectors`, which has the vector of each message's first passage, leaves out. It is not
-- clustered, as SQLite would then give most rows an overflow page of their own.
CREATE TABLE passages (
    owner     BIGINT NOT NULL,
    producer  {name} NOT NULL,
    entry     BIGINT NOT NULL,
    vectors   {bytes},                      -- of the later passages, joined; NULL if there are none
    tokens    {bytes} NOT NULL,             -- see recall/tokens.py
    PRIMARY KEY (owner, producer, entry),
    FOREIGN KEY (owner, producer, entry) REFERENCES vectors ON DELETE CASCADE
);

CREATE INDEX long_passages ON passages (owner, producer, entry) WHERE vectors IS NOT NULL;
