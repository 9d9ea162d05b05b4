/* Minimal stdio MCP server for latency baselines. Two tools return their `text`:
 * `echo` is marked read-only, `store` is not.
 * Newline-delimited JSON-RPC. Values are copied as raw JSON spans, never decoded.
 * `table` returns its `rows`, or else 10,000 of its own, as structured content; with `suspect`, a secret's name too.
 * An argument N adds N tools that do nothing.
 * Not a validator. Build: gcc -O2 -o echo-mcp echo-mcp.c */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef struct { const char *p; int n; } span;
static const char *ws(const char *p){ while(*p==' '||*p=='\t'||*p=='\r'||*p=='\n')p++; return p; }
static const char *str(const char *p){ for(p++;*p&&*p!='"';p++) if(*p=='\\'&&p[1])p++; return *p?p+1:p; }
static const char *val(const char *p){
  if(*p=='"')return str(p);
  if(*p=='{'||*p=='['){ int d=0;
    while(*p){ if(*p=='"'){p=str(p);continue;}
      if(*p=='{'||*p=='[')d++; else if((*p=='}'||*p==']')&&!--d)return p+1;
      p++; }
    return p; }
  while(*p&&!strchr(",}] \t\r\n",*p))p++;
  return p;
}
static span get(span o,const char *k){ span none={0,0}; size_t kl=strlen(k);
  if(!o.p||*o.p!='{')return none;
  for(const char *p=ws(o.p+1);*p=='"';){ const char *e=str(p);
    int hit=(size_t)(e-p)==kl+2&&!memcmp(p+1,k,kl);
    p=ws(e); if(*p!=':')break;
    p=ws(p+1); e=val(p);
    if(hit)return (span){p,(int)(e-p)};
    p=ws(e); if(*p!=',')break;
    p=ws(p+1); }
  return none;
}
static int is(span s,const char *t){ size_t n=strlen(t); return s.p&&(size_t)s.n==n+2&&*s.p=='"'&&!memcmp(s.p+1,t,n); }
static span own_rows(void){ static char text[1<<20]; static int n;
  if(!n){ for(int i=0;i<10000;i++)n+=sprintf(text+n,"%c{\"id\":%d,\"name\":\"item %d\",\"size\":%d,\"tags\":[\"a\",\"b\"],\"ok\":true}",i?',':'[',i,i,i*7919);
    text[n++]=']'; }
  return (span){text,n};
}
int main(int argc,char **argv){ int more=argc>1?atoi(argv[1]):0; char *l=0; size_t cap=0; static char ob[1<<20]; setvbuf(stdout,ob,_IOFBF,sizeof ob);
  while(getline(&l,&cap,stdin)>0){
    span m={ws(l),0},id=get(m,"id"),me=get(m,"method"),pa=get(m,"params");
    if(!id.p||!me.p)continue; /* notification or response */
    printf("{\"jsonrpc\":\"2.0\",\"id\":%.*s,",id.n,id.p);
    if(is(me,"tools/call")){ int table=is(get(pa,"name"),"table");
      span t=get(get(pa,"arguments"),table?"rows":"text");
      if(table&&!t.p)t=own_rows();
      if(table)printf("\"result\":{\"content\":[],\"structuredContent\":{\"rows\":%.*s%s}}",t.n,t.p,
        get(get(pa,"arguments"),"suspect").p?",\"password\":null":"");
      else if(!is(get(pa,"name"),"echo")&&!is(get(pa,"name"),"store"))fputs("\"error\":{\"code\":-32602,\"message\":\"Unknown tool\"}",stdout);
      else if(!t.p||*t.p!='"')fputs("\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"text must be a string\"}],\"isError\":true}",stdout);
      else printf("\"result\":{\"content\":[{\"type\":\"text\",\"text\":%.*s}],\"isError\":false}",t.n,t.p);
    } else if(is(me,"initialize")){ span v=get(pa,"protocolVersion");
      printf("\"result\":{\"protocolVersion\":\"%s\",\"capabilities\":{\"tools\":{}},\"serverInfo\":{\"name\":\"echo\",\"version\":\"1.0.0\"}}",
        is(v,"2025-06-18")?"2025-06-18":is(v,"2025-03-26")?"2025-03-26":is(v,"2024-11-05")?"2024-11-05":"2025-11-25");
    } else if(is(me,"ping"))fputs("\"result\":{}",stdout);
    else if(is(me,"tools/list")){ fputs("\"result\":{\"tools\":[",stdout);
      for(int i=0;i<more;i++)printf("{\"name\":\"tool_%d\",\"description\":\"Fills the list.\",\"inputSchema\":{\"type\":\"object\"}},",i);
      fputs("{\"name\":\"table\",\"inputSchema\":{\"type\":\"object\"},\"annotations\":{\"readOnlyHint\":true}},{\"name\":\"echo\",\"description\":\"Returns the given text.\",\"inputSchema\":{\"type\":\"object\",\"properties\":{\"text\":{\"type\":\"string\"}},\"required\":[\"text\"]},\"annotations\":{\"readOnlyHint\":true}},"
      "{\"name\":\"store\",\"description\":\"Stands for a tool that changes something.\",\"inputSchema\":{\"type\":\"object\",\"properties\":{\"text\":{\"type\":\"string\"}},\"required\":[\"text\"]}}]}",stdout); }
    else fputs("\"error\":{\"code\":-32601,\"message\":\"Method not found\"}",stdout);
    fputs("}\n",stdout); fflush(stdout); }
  return 0;
}
